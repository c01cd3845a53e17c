#!/usr/bin/python3 -ISu
"""A stand-in for a device's hiperf, which parses, refuses and takes --control as hiperf's sources do.

Its status is always 0. Every recording is a copy of the file `served`.
"""
import os
import signal
import sys
import time

os.chdir(os.environ["DEVICE"])
verb, *words = sys.argv[1:]
with open("hiperf.log", "a") as log:
    print("".join(f"[{word}]" for word in sys.argv[1:]), file=log)
is_root = open("user").read().strip() == "root"
# Before OpenHarmony 6.0, only `record` has --control.
has_control = verb == "record" or not os.path.exists("before_6.0")
activity = "sampling" if verb == "record" else "counting"
service = f"{activity}.service"


def end(message):
    print(message)
    sys.exit()


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


def take(name):
    """Removes an option from the line. One that follows a word ending in `hiperf` is not seen."""
    for index, word in enumerate(words):
        if word == name:
            del words[index]
            return True if name in ("-a", "--exclude-hiperf", "--restart") else words.pop(index)
        if word.endswith("hiperf"):
            return None


if verb == "list":
    end("Supported events for hardware:\n\thw-cpu-cycles")
if words == ["--help"]:
    end("Usage: hiperf stat [options]" + "\n   --control <command>" * has_control)
NAMES = "-a --exclude-hiperf --control -d --symbol-dir -o --app -c -p -s --exclude-thread --restart --exclude-process -f"
options = {name: take(name) for name in NAMES.split() if name != "--control" or has_control}
control = options.get("--control")

if control not in (None, "prepare"):
    if not os.path.exists(service):
        end(f"{control} {activity} failed.")
    write(f"{activity}.{control}", "")
    while control == "stop" and os.path.exists(service):
        time.sleep(0.02)
    end(f"{control} {activity} success.")

targets = [target for target in (options["-a"], options["-p"], options["--app"], words) if target]
if options["--exclude-hiperf"] and not options["-a"]:
    end("--exclude-hiperf must be used with -a")
if len(targets) != 1:
    end(f"{' '.join(words)} options conflict, please check usage")
if not is_root and (options["-a"] or words):
    end("options needs root privilege, please check usage")
if options["-p"] == "99999":
    end("not exist pid 99999")
if "," in (options["--app"] or ""):
    end(f"app {options['--app']} not running")
if verb == "stat" and options["-o"] and not control:
    end("-o option must use with --control prepare option")

stopped = []
signal.signal(signal.SIGINT, lambda *_: stopped.append(True))
if control:
    if os.path.exists(service):
        end(f"another {activity} service is running.")
    write(service, "")
    if os.fork():
        end(f"create control hiperf {activity} success.")
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)

write("hiperf.pid", f"{os.getpid()}\n")
print("Start Profiling...")
deadline = time.monotonic() + float(options["-d"] or 10000)
# The last two conditions are a target that ends, and a test that is over.
while not (stopped or time.monotonic() > deadline or os.path.exists(f"{activity}.stop")):
    if os.path.exists("target_has_ended") or not os.path.exists("hiperf.pid"):
        break
    if words:
        os.spawnvp(os.P_WAIT, words[0], words)
        break
    time.sleep(0.02)

has_started = not control or os.path.exists(f"{activity}.start")
if verb == "stat":
    table = f"count  name | comment | coverage\n{'1,000' if has_started else 0}  hw-cpu-cycles | | (100%)\n"
    write(options["-o"], table) if control else print(table, end="")
elif has_started:
    if options["--symbol-dir"]:
        write("libraries", "".join(f"{name}\n" for name in os.listdir(options["--symbol-dir"])))
    with open(options["-o"], "wb") as output:
        output.write(open("served", "rb").read())
    print("[ hiperf record: Captured 0.100 MB perf data. ]")
if control:
    for name in (f"{activity}.start", f"{activity}.stop", service):
        if os.path.exists(name):
            os.remove(name)
