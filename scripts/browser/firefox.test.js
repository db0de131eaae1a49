import { registerTests } from "./report-tests.js";

await registerTests({ browser: "firefox", executablePath: process.env.FIREFOX });
