#!/bin/sh
# The first process of the guest for Java, Python and Go.
. /sandbox/steps.sh

java="/usr/lib/jvm/java-17-openjdk-arm64/bin/java -XX:+UseSerialGC"
stacks java as_nobody -f 400 $java Chains 5
stacks java-interpreted as_nobody -f 400 $java -Xint Chains 2
stacks j25 as_nobody -f 400 /usr/lib/jvm/j25/bin/java Chains 5
stacks j25i as_nobody -f 400 /usr/lib/jvm/j25/bin/java -Xint Chains 2
stacks python as_nobody --engine ptrace python3.11 -S chains.py 3
stacks go as_nobody go-stacks split 2000
echo "@@ end"
poweroff -f
