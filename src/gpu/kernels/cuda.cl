/* The prelude for CUDA C++, as NVRTC takes it. opencl.cl describes the dialect. */
#define TSM_HAS_F64 1

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

/* A large group leaves registers for 512 work-items on each multiprocessor. */
#define TSM_ENTRY(size) \
    extern "C" __global__ __launch_bounds__(size, (size) >= 64 && (size) <= 512 ? 512 / (size) : 1)

#define TSM_INLINE static __device__ __forceinline__
#define TSM_GLOBAL
#define TSM_LOCAL
#define TSM_SHARED __shared__
#define TSM_RESTRICT __restrict__
#define TSM_UNROLL_FULLY _Pragma("unroll")

#define TSM_GROUP ((int)blockIdx.x)
#define TSM_GROUPS ((int)gridDim.x)
#define TSM_ITEM ((int)threadIdx.x)
#define TSM_BARRIER() __syncthreads()
#define TSM_COMPARE_AND_SWAP(word, expected, wanted) atomicCAS(word, expected, wanted)

#define TSM_BUFFER(name) char *name##_start, long long name##_offset
#define TSM_AT(type, name) ((type *)(name##_start + name##_offset))

#define TSM_BITS_OF_F32 __float_as_uint
#define TSM_BITS_OF_F64(x) ((uint64_t)__double_as_longlong(x))
#define TSM_F32_OF_BITS __uint_as_float
#define TSM_F64_OF_BITS(bits) __longlong_as_double((long long)(bits))
#define TSM_INFINITY __uint_as_float(0x7F800000)
#define TSM_NAN __uint_as_float(0x7FC00000)
