// Spins under Pyroscope's SDK. Its arguments are a collector's URL and a token.
const Pyroscope = require("@pyroscope/nodejs");

function burn() {
  let total = 0;
  for (let number = 0; number < 5e7; number++) total += Math.sqrt(number);
  return total;
}

const [serverAddress, authToken] = process.argv.slice(2);
const tags = { region: "eu" };
Pyroscope.init({ appName: "shop.node", serverAddress, authToken, tags, flushIntervalMs: 1000 });
Pyroscope.start();
setInterval(burn, 1);
