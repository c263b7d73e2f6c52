# distutils: language = c++
"""The tree of core/box_tree.hpp, for boxes whose users are Python objects.

None stands for the whole array. Each call is whole under the lock of `bookkeeping`, a search too,
since that links the nodes it finds. So a user must hash and compare by identity.
"""

cimport cython
from libcpp.vector cimport vector

from .bookkeeping cimport lock, unlock
from .boxes cimport bounds_of
from .core cimport hazards as core


cpdef BoxTree new_tree(Box whole):
    cdef BoxTree tree = BoxTree.__new__(BoxTree)
    tree.users = {}  # to the holder of each one's boxes
    tree.whole, tree.tree = whole, new core.BoxTree(whole.bounds)
    return tree


@cython.final
@cython.no_gc
cdef class _Holder:
    cdef core.Holder record  # whose user is borrowed from the key in `users`


cdef inline core.BoxTree* _core(BoxTree tree) noexcept:
    return <core.BoxTree*>tree.tree


@cython.final
cdef class BoxTree:
    def __dealloc__(self):
        cdef core.BoxTree* tree = _core(self)
        del tree

    cpdef int add(self, Box box, user) except -1:
        cdef _Holder holder
        lock()
        try:
            if (holder := self.users.get(user)) is None:
                holder = self.users[user] = _Holder.__new__(_Holder)
                holder.record.user = <void*>user
            _core(self).add(bounds_of(box), holder.record)
        finally:
            unlock()
        return 0

    cpdef int remove(self, user) except -1:
        """Whatever is left of its boxes."""
        cdef _Holder holder
        lock()
        try:
            if (holder := self.users.get(user)) is not None:
                _core(self).remove(holder.record)
                del self.users[user]
        finally:
            unlock()
        return 0

    cpdef int cut(self, Box box) except -1:
        """Take `box` out of all boxes."""
        cdef vector[core.Holder*] emptied
        lock()
        try:
            _core(self).cut(bounds_of(box), &emptied)
            gone = [<object>holder.user for holder in emptied]  # which may have finalizers
            for user in gone:
                del self.users[user]
        finally:
            unlock()
        return 0

    cpdef int find(self, Box box, list found) except -1:
        """Add the user of each box that overlaps `box` to `found`."""
        cdef core.BoxNode* node
        lock()
        try:
            node = _core(self).search(bounds_of(box))
            while node != NULL:
                found.append(<object>node.holder.user)
                node = node.next_found
        finally:
            unlock()
        return 0

    cpdef bint covers(self, Box box) noexcept:
        """For a tree whose boxes do not overlap each other."""
        lock()
        cdef bint is_covered = _core(self).covers(bounds_of(box))
        unlock()
        return is_covered

    cpdef int clip(self, Box box, list pieces, list users) except -1:
        """As `find`, and add each overlap to `pieces`."""
        cdef Box piece
        cdef core.BoxNode* node
        lock()
        try:
            node = _core(self).search(bounds_of(box))
            while node != NULL:
                piece = self.whole.whole()
                piece.bounds, piece.is_whole = _core(self).overlap(node[0], bounds_of(box)), False
                pieces.append(piece)
                users.append(<object>node.holder.user)
                node = node.next_found
        finally:
            unlock()
        return 0

    cpdef object any_user(self):
        lock()
        cdef core.Holder* holder = _core(self).any_holder()
        user = None if holder == NULL else <object>holder.user
        unlock()
        return user
