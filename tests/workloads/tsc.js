// Checks a TypeScript project over and over: node tsc.js SECONDS DIRECTORY
const [seconds, directory] = process.argv.slice(2);
const ts = require(`${directory}/node_modules/typescript`);

const host = { ...ts.sys, onUnRecoverableConfigFileDiagnostic: () => process.exit(1) };
const { fileNames, options } = ts.getParsedCommandLineOfConfigFile(`${directory}/tsconfig.json`, {}, host);
for (const end = Date.now() + seconds * 1000; Date.now() < end; ) {
  ts.getPreEmitDiagnostics(ts.createProgram(fileNames, options));
}
