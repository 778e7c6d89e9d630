// Preloaded, it adds up the bytes that any library copies in pieces of 64 or more.
#include <stddef.h>

void* __memmove_chk(void* to, const void* from, size_t size, size_t room);
size_t bytes_copied;

void* memmove(void* to, const void* from, size_t size) {
    if (size >= 64) __atomic_fetch_add(&bytes_copied, size, __ATOMIC_RELAXED);
    return __memmove_chk(to, from, size, size);
}

void* memcpy(void* to, const void* from, size_t size) { return memmove(to, from, size); }
