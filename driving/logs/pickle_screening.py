"""Whether a pickle is regular enough for Python's unpickler in C, which is quick but trusts what it reads."""

from __future__ import annotations

import pickle

import numpy as np

from driving.compiled.jit import kernel
from driving.support.arrays import Array

# What an operation does to the stack. The stack holds each tuple's depth, 0 for other values, and _NAME.
_REFUSE, _NOTHING, _VALUE, _TUPLE, _GLOBAL, _CHANGE, _MARK, _MEMOIZE, _GET, _STOP = range(10)
_NAME = -1  # a class or function
_TO_MARK = -1
# The operations of protocols 4 and 5: their effect, values taken, bytes of argument, and whether that is a length.
_OPERATIONS = {
    (_NOTHING, 0, 1, False): pickle.PROTO,
    (_NOTHING, 0, 8, False): pickle.FRAME,
    (_VALUE, 0, 0, False): pickle.NONE + pickle.NEWTRUE + pickle.NEWFALSE,
    (_VALUE, 0, 1, False): pickle.BININT1,
    (_VALUE, 0, 2, False): pickle.BININT2,
    (_VALUE, 0, 4, False): pickle.BININT,
    (_VALUE, 0, 8, False): pickle.BINFLOAT,
    (_VALUE, 0, 1, True): pickle.SHORT_BINUNICODE + pickle.SHORT_BINBYTES + pickle.LONG1,
    (_VALUE, 0, 4, True): pickle.BINUNICODE + pickle.BINBYTES,
    (_VALUE, 0, 8, True): pickle.BYTEARRAY8,
    (_VALUE, 2, 0, False): pickle.REDUCE + pickle.NEWOBJ,
    (_TUPLE, 0, 0, False): pickle.EMPTY_TUPLE + pickle.EMPTY_LIST + pickle.EMPTY_DICT + pickle.EMPTY_SET,
    (_TUPLE, 1, 0, False): pickle.TUPLE1,
    (_TUPLE, 2, 0, False): pickle.TUPLE2,
    (_TUPLE, 3, 0, False): pickle.TUPLE3,
    (_TUPLE, _TO_MARK, 0, False): pickle.TUPLE,
    (_GLOBAL, 2, 0, False): pickle.STACK_GLOBAL,
    (_CHANGE, 1, 0, False): pickle.BUILD + pickle.APPEND,
    (_CHANGE, 2, 0, False): pickle.SETITEM,
    (_CHANGE, _TO_MARK, 0, False): pickle.APPENDS + pickle.SETITEMS + pickle.ADDITEMS,
    (_MARK, 0, 0, False): pickle.MARK,
    (_MEMOIZE, 0, 0, False): pickle.MEMOIZE,
    (_GET, 0, 1, False): pickle.BINGET,
    (_GET, 0, 4, False): pickle.LONG_BINGET,
    (_STOP, 0, 0, False): pickle.STOP,
}
_TABLE = np.zeros((256, 4), np.int64)
for _row, _codes in _OPERATIONS.items():
    _TABLE[list(_codes)] = _row
_MOST_MARKS = 1000


def is_regular(content: bytes, deepest: int) -> bool:
    """Its lengths and indices are in bounds, it changes no class or function, and its tuples are not too deep."""
    stack, memo = np.empty((2, len(content) + 1), np.int8)
    return bool(_walk(np.frombuffer(content, np.uint8), _TABLE, deepest, stack, memo, np.empty(_MOST_MARKS, np.int64)))


@kernel
def _walk(content: Array, table: Array, deepest: int, stack: Array, memo: Array, marks: Array) -> bool:
    at = height = memoized = marked = frame_end = 0
    while at < len(content):
        code, began = content[at], at
        effect, taken, width = table[code, 0], table[code, 1], table[code, 2]
        at += 1 + width
        if effect == _REFUSE or at > len(content):
            return False
        argument = 0
        for i in range(width):
            argument |= int(content[at - width + i]) << 8 * i
        is_frame = effect == _NOTHING and width == 8
        if (table[code, 3] or is_frame) and not 0 <= argument <= len(content) - at:
            return False
        at += argument * table[code, 3]
        # The unpickler would read an operation that straddles frames in another way than we do.
        if began < frame_end and (at > frame_end or is_frame):
            return False
        if is_frame:
            frame_end = at + argument
        if taken == _TO_MARK:
            if not marked:
                return False
            marked -= 1
            taken = height - marks[marked]
        height -= taken
        floor = marks[marked - 1] if marked else 0
        if height - (effect in (_CHANGE, _MEMOIZE)) < floor:
            return False
        if effect == _STOP:
            return True
        if effect == _MARK:
            if marked == len(marks):
                return False
            marks[marked] = height
            marked += 1
        elif effect == _MEMOIZE:
            memo[memoized] = stack[height - 1]
            memoized += 1
        elif effect == _CHANGE:
            if stack[height - 1] == _NAME:
                return False
        elif effect != _NOTHING:
            depth = _NAME if effect == _GLOBAL else 0
            for i in range(taken if effect == _TUPLE else 0):
                depth = max(depth, stack[height + i] + 1, 1)
            if depth >= deepest or (effect == _GET and argument >= memoized):
                return False
            stack[height] = memo[argument] if effect == _GET else depth
            height += 1
    return False
