// A C extension for any CPython, with a function that enters the kernel, one that sleeps there, and
// one that calls back.
#define _GNU_SOURCE
#include <Python.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

static PyObject *read_zeros(PyObject *module, PyObject *none) {
    static char buffer[1 << 20];
    static int zeros;
    if (!zeros) zeros = open("/dev/zero", O_RDONLY);
    return PyLong_FromLong(read(zeros, buffer, sizeof buffer));
}

static PyObject *nap(PyObject *module, PyObject *millis) {
    long time = PyLong_AsLong(millis);
    nanosleep(&(struct timespec){time / 1000, time % 1000 * 1000000}, NULL);
    return PyLong_FromLong(time);
}

static PyObject *call_back(PyObject *module, PyObject *function) {
    Py_XDECREF(PyObject_CallObject(function, NULL));
    return PyLong_FromLong(0);
}

static PyMethodDef methods[] = {
    {"read_zeros", read_zeros, METH_NOARGS}, {"nap", nap, METH_O}, {"call_back", call_back, METH_O}, {0}};

PyMODINIT_FUNC PyInit_extension(void) {
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "extension", NULL, -1, methods};
    return PyModule_Create(&module);
}
