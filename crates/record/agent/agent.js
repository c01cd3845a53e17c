// Calor has Node load this. It starts the addon beside it, which logs where each function's code is.
"use strict";

/**
 * A worker gets this function as text, so it uses only globals.
 * @param {string} folder
 * @param {() => void} [atEnd]
 * @returns {boolean}
 */
function start(folder, atEnd) {
  // Older versions of V8 tell of code in another layout.
  if (parseInt(process.versions.node, 10) < 16) return false;
  const addon = { exports: /** @type {{ start(logs: string): boolean, stopIfUnwanted(): boolean }} */ ({}) };
  process.dlopen(addon, `${folder}/agent.node`);
  if (!addon.exports.start(`${folder}/logs`)) return false;
  const { clearInterval } = globalThis;
  const timer = setInterval(() => {
    if (!addon.exports.stopIfUnwanted()) return;
    clearInterval(timer);
    if (atEnd) atEnd();
  }, 1000).unref();
  return true;
}

/** Calor writes the path of the agent's folder here. Node knows this script only as /dev/null: see preload.c. */
const FOLDER = "@FOLDER@";

/**
 * V8's list of the code that exists leaves out the code of a loop that was optimised while it ran, which is often
 * the hottest. Turning coverage on and off has all optimised code made again, and so logged. It would also end a
 * coverage run.
 */
const FORGET_OPTIMISED = process.env.NODE_V8_COVERAGE
  ? []
  : ["Profiler.enable", "Profiler.startPreciseCoverage", "Profiler.stopPreciseCoverage", "Profiler.disable"];

/** @type {import("inspector").Session | undefined} */
let workerSession;

/**
 * Starts the agent in each worker, now and later, through a session with the inspector that needs no port.
 * @param {string[]} methods What each is sent after that.
 * @returns {import("inspector").Session}
 */
function followWorkers(methods) {
  const session = new (require("inspector").Session)();
  const expression = `(${start})(${JSON.stringify(FOLDER)})`;
  const calls = [{ method: "Runtime.evaluate", params: { expression, silent: true } }, ...methods.map((method) => ({ method }))];
  session.connect();
  session.on("NodeWorker.attachedToWorker", ({ params: { sessionId } }) => {
    calls.forEach((call, id) => session.post("NodeWorker.sendMessageToWorker", { sessionId, message: JSON.stringify({ id, ...call }) }));
  });
  session.post("NodeWorker.enable", { waitForDebuggerOnStart: false });
  return (workerSession = session);
}

function leaveWorkers() {
  process.off("worker", onFirstWorker);
  if (workerSession) workerSession.disconnect();
}

/** A worker inherits the --require of this script, unless it is given options or an environment of its own. */
function onFirstWorker() {
  try {
    followWorkers([]);
  } catch {
    // Node may have been built without an inspector.
  }
}

/**
 * Starts the agent in a process that is running already.
 * @returns {boolean}
 */
function attach() {
  if (!start(FOLDER, leaveWorkers)) return false;
  const session = followWorkers(FORGET_OPTIMISED);
  for (const method of FORGET_OPTIMISED) session.post(method);
  return true;
}

delete require.cache[__filename];
module.exports = { attach };
try {
  const { isPreloading } = /** @type {NodeJS.Module} */ (/** @type {unknown} */ (module));
  const isStarted = isPreloading && start(FOLDER, leaveWorkers);
  if (isStarted && require("worker_threads").isMainThread) process.once("worker", onFirstWorker);
} catch {
  // The program must run as it would have. Calor says that its functions have no names.
}
