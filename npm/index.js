"use strict";
const fs = require("node:fs");
const { Session } = require("node:inspector");
const path = require("node:path");

/** @type {{ session: import("node:inspector").Session, file: string, text?: string } | undefined} */
let current;

/**
 * A session with its own thread answers before `post` returns.
 * @param {import("node:inspector").Session} session
 * @param {string} method
 * @returns {{ profile?: object }}
 */
function call(session, method) {
  /** @type {[Error | null, object | undefined]} */
  let answer = [new Error(`the inspector did not answer ${method}`), undefined];
  session.post(method, {}, (error, result) => (answer = [error, result]));
  if (answer[0]) throw answer[0];
  return answer[1] ?? {};
}

/**
 * @param {string} name
 * @returns {void}
 */
function startJsCpuProfiling(name) {
  if (typeof name !== "string" || name === "") throw new TypeError("give the profile a name");
  if (current) throw new Error(`this thread is being profiled already, into ${current.file}`);
  const file = path.resolve(name.endsWith(".cpuprofile") ? name : `${name}.cpuprofile`);
  fs.accessSync(path.dirname(file), fs.constants.W_OK);
  const session = new Session();
  session.connect();
  call(session, "Profiler.enable");
  call(session, "Profiler.start");
  current = { session, file };
}

/** @returns {string} */
function stopJsCpuProfiling() {
  if (!current) throw new Error("this thread is not being profiled; call startJsCpuProfiling first");
  const { session, file } = current;
  current.text ??= JSON.stringify(call(session, "Profiler.stop").profile);
  session.disconnect();
  fs.writeFileSync(file, current.text);
  current = undefined;
  return file;
}

module.exports = { startJsCpuProfiling, stopJsCpuProfiling };
