// What a driver keeps in its globals is lost each time that it is unloaded, so in tests for leaks nothing is.

int dlclose(void *library) {
    (void)library;
    return 0;
}
