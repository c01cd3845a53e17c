#!/bin/sh
# The first process of the guest for Java, Python and Go.
. /sandbox/steps.sh

java="/usr/lib/jvm/java-17-openjdk-arm64/bin/java -XX:+UseSerialGC"
stacks java as_nobody $java Chains 6
stacks java-not-inlined as_nobody $java -XX:-Inline Chains 5
stacks java-interpreted as_nobody $java -Xint Chains 3
# The packages come without compiled modules.
python3.11 -S chains.py 0
stacks python as_nobody --engine ptrace python3.11 -S chains.py 15
stacks python-everyone -a python3.11 -S chains.py 15
stacks deep-everyone -a recursion 500 256 3000
stacks go as_nobody go-stacks split 2000
echo "@@ end"
poweroff -f
