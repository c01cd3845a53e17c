// A script that ends within a tenth of a second, so that most of its time is Node's own start. Running it over and
// over gives a profile with thousands of threads and very many distinct stacks.
const crypto = require("node:crypto");
const util = require("node:util");
const zlib = require("node:zlib");

const rows = Array.from({ length: 2000 }, (_, id) => ({ id, name: `row ${id}`, tags: [id % 7, id % 11] }));
const text = JSON.stringify(rows.filter((row) => /[1-4]$/.test(row.name)));
crypto.createHash("sha256").update(zlib.gzipSync(text)).digest("hex");
util.inspect(JSON.parse(text), { maxArrayLength: 300 });
