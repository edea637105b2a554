// Has the symbols by which CPython is known, with a version that does not exist yet.
// build: future_python -rdynamic -s

#include <unistd.h>

const unsigned long Py_Version = 0x036300f0;

__attribute__((noinline)) int PyEval_EvalCode(void) { return getppid() < 0; }

int main(void) { return PyEval_EvalCode() + PyEval_EvalCode(); }
