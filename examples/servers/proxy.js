// Forwards each request to an upstream.
const http = require("node:http");

const agent = new http.Agent({ keepAlive: true });

http
  .createServer((request, response) => {
    const url = `http://${process.env.UPSTREAM}${request.url}`;
    const upstreamRequest = http.request(url, { agent, method: request.method }, (upstreamResponse) => {
      response.writeHead(upstreamResponse.statusCode, upstreamResponse.headers);
      upstreamResponse.pipe(response);
    });
    upstreamRequest.on("error", () => response.writeHead(502).end());
    request.pipe(upstreamRequest);
  })
  .listen(process.env.PORT, "127.0.0.1");
