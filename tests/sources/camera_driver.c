// Preloaded, it makes the file named by CAMERA a V4L2 camera with eight buffers in mapped memory.
// Picture N is all of the byte N. A buffer that is queued again is overwritten with 255 at once.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/videodev2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BUFFERS = 8, ROOM = 1 << 16 };
static struct v4l2_format format;
static _Atomic int queued[BUFFERS];
static int pictures;

static int is_camera(int file) {
    struct stat given, camera;
    return !fstat(file, &given) && !stat(getenv("CAMERA"), &camera) && given.st_ino == camera.st_ino &&
           given.st_dev == camera.st_dev;
}

static unsigned picture_bytes(void) {
    const struct v4l2_pix_format* pixels = &format.fmt.pix;
    return pixels->width * pixels->height * (pixels->pixelformat == V4L2_PIX_FMT_YUYV ? 4 : 3) / 2;
}

static int fill(int file, unsigned index, int level) {
    char bytes[ROOM];
    memset(bytes, level, ROOM);
    return pwrite(file, bytes, ROOM, index * ROOM) == ROOM ? 0 : -1;
}

static int refuse(int cause) { return errno = cause, -1; }

static int next_picture(int file, struct v4l2_buffer* buffer) {
    usleep(2000);
    if (pictures == atoi(getenv("UNPLUGGED_AFTER"))) return refuse(ENODEV);
    for (unsigned index = 0; index < BUFFERS; ++index)
        if (queued[index]) {
            queued[index] = 0;
            buffer->index = index, buffer->bytesused = picture_bytes();
            buffer->timestamp.tv_sec = 1, buffer->timestamp.tv_usec = pictures * 2000;
            return fill(file, index, pictures++ % 255);
        }
    return refuse(ENOBUFS);
}

int ioctl(int file, unsigned long request, void* data) {
    if (!is_camera(file)) return syscall(SYS_ioctl, file, request, data);
    struct v4l2_buffer* buffer = data;
    switch ((unsigned)request) {
    case VIDIOC_QUERYCAP:
        ((struct v4l2_capability*)data)->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
        return 0;
    case VIDIOC_S_FMT: return format = *(struct v4l2_format*)data, 0;
    case VIDIOC_REQBUFS: return ((struct v4l2_requestbuffers*)data)->count = BUFFERS, 0;
    case VIDIOC_QUERYBUF: return buffer->length = ROOM, buffer->m.offset = buffer->index * ROOM, 0;
    case VIDIOC_QBUF: return fill(file, buffer->index, 255) || !(queued[buffer->index] = 1);
    case VIDIOC_DQBUF: return next_picture(file, buffer);
    case VIDIOC_G_INPUT: case VIDIOC_S_INPUT: case VIDIOC_ENUMINPUT: case VIDIOC_G_PARM:
    case VIDIOC_STREAMON: case VIDIOC_STREAMOFF: return 0;
    default: return refuse(EINVAL);
    }
}
