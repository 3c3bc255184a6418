// An Express server that answers with a list of items.
const express = require("express");

const app = express();
app.use(express.json());
app.get("/items/:count", (request, response) => {
  const items = Array.from({ length: request.params.count }, (_, id) => ({ id, price: (id * 7919) % 10000 }));
  response.cookie("last", request.path).json(items.sort((a, b) => a.price - b.price));
});
app.listen(8080, "127.0.0.1");
