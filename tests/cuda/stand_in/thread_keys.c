// The first library of the real cuDNN's namespace. That has a C library of its own, which would hand out the keys of
// thread-specific data that the process is using already.

typedef unsigned Key;

int (*outer_key_create)(Key*, void (*)(void*));
int (*outer_key_delete)(Key);
void* (*outer_getspecific)(Key);
int (*outer_setspecific)(Key, const void*);

int pthread_key_create(Key* key, void (*destroy)(void*)) { return outer_key_create(key, destroy); }
int pthread_key_delete(Key key) { return outer_key_delete(key); }
void* pthread_getspecific(Key key) { return outer_getspecific(key); }
int pthread_setspecific(Key key, const void* value) { return outer_setspecific(key, value); }
