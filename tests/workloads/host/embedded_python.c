// Debian's shared libpython, in a program that has copies of its variables (R_X86_64_COPY).
// build: embedded_python -fno-pie -no-pie -Wl,--no-as-needed -l:libpython3.11.so.1.0

extern char PyCode_Type[];
int Py_BytesMain(int argc, char **argv);

int main(int argc, char **argv) {
    return *(volatile char *)PyCode_Type + 256 > 0 ? Py_BytesMain(argc, argv) : 1;
}
