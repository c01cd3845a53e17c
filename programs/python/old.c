// Passes for a Python from before 3.6, which is known by this function.
long PyEval_EvalFrameEx(void) {
  volatile long steps = 0;
  while (steps < 100000000) steps++;
  return 0;
}

int main(void) { return PyEval_EvalFrameEx(); }
