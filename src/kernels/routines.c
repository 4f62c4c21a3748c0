#include "kernels/routines.h"
