// Checks a TypeScript project over and over: node tsc.js SECONDS DIRECTORY
const [seconds, directory] = process.argv.slice(2);
const ts = require(`${directory}/node_modules/typescript`);

const host = { ...ts.sys, onUnRecoverableConfigFileDiagnostic: () => process.exit(1) };
const { fileNames, options } = ts.getParsedCommandLineOfConfigFile(`${directory}/tsconfig.json`, {}, host);
const end = Date.now() + seconds * 1000;
(function check() {
  ts.getPreEmitDiagnostics(ts.createProgram(fileNames, options));
  // Signals are handled only between turns of the event loop.
  if (Date.now() < end) setImmediate(check);
})();
