CREATE TABLE run (key TEXT PRIMARY KEY, value);
CREATE TABLE notes (note TEXT NOT NULL);
CREATE TABLE events (id INTEGER PRIMARY KEY, name TEXT NOT NULL, unit TEXT NOT NULL);
CREATE TABLE threads (id INTEGER PRIMARY KEY, pid INTEGER NOT NULL, tid INTEGER NOT NULL, name TEXT NOT NULL, process TEXT NOT NULL);
CREATE TABLE modules (id INTEGER PRIMARY KEY, path TEXT NOT NULL, build_id TEXT NOT NULL, kind TEXT NOT NULL);
CREATE TABLE functions (id INTEGER PRIMARY KEY, name TEXT NOT NULL, module_id INTEGER NOT NULL REFERENCES modules, named INTEGER NOT NULL);
CREATE TABLE frames (id INTEGER PRIMARY KEY, module_id INTEGER NOT NULL REFERENCES modules, file_offset INTEGER NOT NULL);
CREATE TABLE locations (
  frame_id INTEGER NOT NULL REFERENCES frames,
  inline_depth INTEGER NOT NULL,
  function_id INTEGER NOT NULL REFERENCES functions,
  file TEXT,
  line INTEGER,
  PRIMARY KEY (frame_id, inline_depth)
) WITHOUT ROWID;
CREATE TABLE stacks (
  id INTEGER PRIMARY KEY,
  caller_id INTEGER REFERENCES stacks,
  frame_id INTEGER NOT NULL REFERENCES frames,
  function_id INTEGER REFERENCES functions,
  category TEXT NOT NULL
);
CREATE TABLE samples (
  time_ns INTEGER,
  event_id INTEGER NOT NULL REFERENCES events,
  thread_id INTEGER NOT NULL REFERENCES threads,
  cpu INTEGER,
  stack_id INTEGER NOT NULL REFERENCES stacks,
  count INTEGER NOT NULL,
  weight INTEGER NOT NULL,
  stack_end TEXT NOT NULL
);
CREATE TABLE branches AS SELECT * FROM samples;

CREATE VIEW self_weights AS
SELECT events.name AS event, modules.path AS module, functions.name AS function, sum(count) AS samples, sum(weight) AS weight
FROM samples
JOIN events ON events.id = event_id
JOIN stacks ON stacks.id = stack_id
JOIN functions ON functions.id = function_id
JOIN modules ON modules.id = module_id
GROUP BY events.id, functions.id;

CREATE VIEW total_weights AS
WITH RECURSIVE
  leaves AS (SELECT event_id, stack_id, sum(weight) AS weight FROM samples GROUP BY event_id, stack_id),
  walk(leaf_id, stack_id) AS (
    SELECT DISTINCT stack_id, stack_id FROM leaves
    UNION ALL
    SELECT leaf_id, caller_id FROM walk JOIN stacks ON stacks.id = walk.stack_id WHERE caller_id IS NOT NULL
  ),
  seen AS (
    SELECT DISTINCT leaf_id, locations.function_id
    FROM walk JOIN stacks ON stacks.id = walk.stack_id JOIN locations USING (frame_id)
  )
SELECT events.name AS event, modules.path AS module, functions.name AS function, sum(weight) AS weight
FROM seen
JOIN leaves ON leaves.stack_id = leaf_id
JOIN events ON events.id = event_id
JOIN functions ON functions.id = function_id
JOIN modules ON modules.id = module_id
GROUP BY events.id, functions.id;

PRAGMA user_version = 1;
