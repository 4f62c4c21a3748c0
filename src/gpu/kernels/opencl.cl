/* The prelude for OpenCL C 1.2. With cuda.cl, it defines the dialect that all kernels are written
 * in: what C99 and C++ share, with no headers, no static locals and no vector types.
 *
 *   TSM_ENTRY(256) void scale(TSM_BUFFER(x), scale_parameters p) {
 *       TSM_GLOBAL float *x = TSM_AT(float, x);
 *       TSM_SHARED float tile[256];
 *
 * An entry's groups have exactly the size that it states. A pointer says where it points:
 * TSM_GLOBAL, TSM_LOCAL for a TSM_SHARED array, or nothing for a work-item's own variable. Shared
 * arrays are declared at the top of an entry, and every work-item reaches every barrier.
 * "kernels/element.h" may be included, for the functions of elements and of mathematics. */
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define TSM_HAS_F64 1
#else
#define TSM_HAS_F64 0
#endif

typedef char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef uchar uint8_t;
typedef ushort uint16_t;
typedef uint uint32_t;
typedef ulong uint64_t;

#define TSM_ENTRY(size) __kernel __attribute__((reqd_work_group_size(size, 1, 1)))
#define TSM_INLINE static inline __attribute__((always_inline))
#define TSM_GLOBAL __global
#define TSM_LOCAL __local
#define TSM_SHARED __local
#define TSM_RESTRICT restrict
#define TSM_UNROLL_FULLY _Pragma("unroll")

#define TSM_GROUP ((int)get_group_id(0))
#define TSM_GROUPS ((int)get_num_groups(0))
#define TSM_ITEM ((int)get_local_id(0)) /* Within its group. */
#define TSM_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define TSM_COMPARE_AND_SWAP(word, expected, wanted) atomic_cmpxchg(word, expected, wanted)

#define TSM_BUFFER(name) __global char *name##_start, long name##_offset
#define TSM_AT(type, name) ((__global type *)(name##_start + name##_offset))

/* The language's own functions have C's names, without a suffix: fma(), exp(), log() and so on. */
#define TSM_BITS_OF_F32 as_uint
#define TSM_BITS_OF_F64 as_ulong
#define TSM_F32_OF_BITS as_float
#define TSM_F64_OF_BITS as_double
#define TSM_INFINITY as_float(0x7F800000)
#define TSM_NAN as_float(0x7FC00000)
