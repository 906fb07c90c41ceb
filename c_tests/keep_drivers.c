// What a driver keeps in its globals would look leaked once it is unloaded, so under the sanitiser nothing is.

int dlclose(void *library) {
    (void)library;
    return 0;
}
