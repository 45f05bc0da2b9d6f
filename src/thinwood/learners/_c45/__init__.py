"""C4.5 release 8 (Quinlan 1993; Quinlan 1996 for numeric thresholds), as in Weka's J48.

``inputs`` turns a table into numbers, ``growing`` chooses the splits, ``pruning`` removes some and
``tree`` holds the result. The kernels keep explicit stacks, because recursion would spoil numba's
disk cache and limit the depth.
"""
