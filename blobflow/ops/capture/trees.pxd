cpdef object mapped(tree, change)
cpdef object describe(tree, list leaves)
