// Wastes CPU time in the way that its argument names. With "none", it does the same things well.
const fs = require("node:fs");
const tls = require("node:tls");

const fault = process.argv[2];
const ROUTE = /^\/items\/(\d+)\/(reviews|prices)$/;
const logger = new console.Console({ write: (line) => fs.writeSync(nothing, line), on() {}, once() {}, removeListener() {}, listenerCount: () => 1 });
const nothing = fs.openSync("/dev/null", "w");
const kept = new Array(300_000);
let sum = 0;

function faulty(turn) {
  if (fault === "garbage_collection") {
    kept[turn % kept.length] = { turn, parts: [turn, {}] };
  } else if (fault === "regex_compilation") {
    new RegExp(`^/items/${turn}/(a|bc|def|[g-k]+){2,3}\\w*(reviews|prices)$`, "i").test("/items/7/prices");
  } else if (fault === "logging") {
    logger.log("served request %d", turn, { path: "/items", status: 200 });
  } else if (fault === "exceptions") {
    try {
      throw new Error("no such item");
    } catch {
      sum++;
    }
  }
}

/** Opens one connection after another to a server in this process. */
function connect() {
  const options = { ciphers: "aNULL:@SECLEVEL=0", maxVersion: "TLSv1.2" };
  const client = { secureContext: tls.createSecureContext(options), path: "\0waste", rejectUnauthorized: false };
  const server = tls.createServer(options, (socket) => socket.on("error", () => {}).end());
  const next = () => tls.connect(client).on("close", next).resume();
  server.listen(client.path, next);
}

fs.writeSync(1, "ready\n");
if (fault === "tls_handshakes") connect();
else for (let turn = 0; ; turn++) {
  if (fault !== "none") {
    faulty(turn);
    continue;
  }
  ROUTE.test(`/items/${turn}/prices`);
  if (turn % 1000 === 0) logger.log("served %d requests", turn);
  for (let i = 0; i < 2000; i++) sum = (sum * 31 + i) | 0;
}
