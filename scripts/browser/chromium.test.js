import { registerTests } from "./report-tests.js";

await registerTests({ browser: "chrome", executablePath: process.env.CHROMIUM, args: ["--no-sandbox"] });
