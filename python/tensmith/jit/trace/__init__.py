"""All that the bytecode translator knows of arrays.

A Trace records the calls that a function makes on arrays, Tensors and varying scalars, and finishes
into a Segment, which makes those calls as one plan.

    trace = Trace()
    x = trace.input(array, "x")                    # a Proxy
    y = trace.call(operator.mul, (x, 2.0))         # or raises Decline, and changes nothing
    total = trace.call_method(y, "sum", (), {"axis": 0})
    segment = trace.finish([total])
    (result,) = segment(another_array)

What is recorded is the calls themselves, and every answer that the translator was given: a dtype,
an extent, the truth of `n > 3`. For inputs with new shapes, strides or aliasing, the segment plays
the calls again on those facts alone, and keeps the outcome in a table that C looks up. So NumPy's
rules are always applied to concrete shapes, and the segment is its own guard:

    segment(*inputs)  a tuple        the outputs; arguments that the calls write to are updated
                      None           an answer would differ, so this translation does not apply
                      NotImplemented it applies, but the original code must run this time: an index
                                     is out of range, arguments overlap, np.errstate raises ...

In the last two cases nothing has been changed.
"""

from tensmith.jit.trace.program import Proxy
from tensmith.jit.trace.rules import METHOD
from tensmith.jit.trace.segment import Segment
from tensmith.jit.trace.state import Decline
from tensmith.jit.trace.trace import Loop, Mark, Trace

__all__ = ["METHOD", "Decline", "Loop", "Mark", "Proxy", "Segment", "Trace"]
