"""C4.5 by plain recursion. It shares no code with the compiled tree.

A row is ``(values, label, weight)``, and None is a missing value.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from math import log2, sqrt

from scipy.stats import norm

EPSILON = 1e-6


@dataclass
class Node:
    rows: list
    column: int | None = None
    threshold: float | None = None
    categories: list | None = None
    children: list = field(default_factory=list)

    def branch(self, values):
        value = values[self.column]
        if self.categories is not None:
            return self.categories.index(value) if value in self.categories else None
        return None if value is None else int(value > self.threshold)

    def known_parts(self, rows):
        width = 2 if self.categories is None else len(self.categories)
        return [[row for row in rows if self.branch(row[0]) == b] for b in range(width)]

    def parts(self, rows):
        known = self.known_parts(rows)
        unknown = [row for row in rows if self.branch(row[0]) is None]
        whole = sum(map(weight, known))
        return [
            part + [(x, y, w * weight(part) / whole) for x, y, w in unknown] if part else []
            for part in known
        ]

    def leaves(self):
        return [leaf for child in self.children for leaf in child.leaves()] or [self]

    def depth(self):
        return max((1 + child.depth() for child in self.children), default=0)

    def probability(self, values, label):
        branch = self.branch(values) if self.children else None
        if not self.children or (branch is not None and not self.children[branch].rows):
            return by_class(self.rows)[label] / weight(self.rows)
        if branch is not None:
            return self.children[branch].probability(values, label)
        return sum(
            weight(child.rows) / weight(self.rows) * child.probability(values, label)
            for child in self.children
            if child.rows
        )


def weight(rows):
    return sum(row[2] for row in rows)


def by_class(rows):
    counts = Counter()
    for _, label, amount in rows:
        counts[label] += amount
    return counts


def errors(rows):
    return weight(rows) - max(by_class(rows).values(), default=0)


def entropy(amounts):
    whole = sum(amounts)
    return -sum(a / whole * log2(a / whole) for a in amounts if a > 0)


def gain(parts, total):
    def bits(rows):
        return weight(rows) * entropy(by_class(rows).values())

    return (bits([row for part in parts for row in part]) - sum(map(bits, parts))) / total


class C45:
    def __init__(self, rows, nominal, prune=True, confidence=0.25, least=2):
        self.rows = [row for row in rows if row[2] > 0]
        self.nominal, self.confidence, self.least = nominal, confidence, least
        self.n_raised = 0
        columns = range(len(rows[0][0]))
        self.values = [sorted({row[0][c] for row in self.rows} - {None}) for c in columns]
        many = 0.3 * weight(self.rows) - EPSILON
        self.averaged = [c for c in columns if c not in nominal or len(self.values[c]) < many]
        self.averaged = self.averaged or columns
        self.root = self.grow(self.rows)
        self.collapse(self.root)
        if prune:
            self.root = self.prune(self.root)

    def nominal_test(self, rows, column):
        node = Node(rows, column, categories=self.values[column])
        parts = node.known_parts(rows)
        if sum(weight(part) > self.least - EPSILON for part in parts) < 2:
            return None
        return node, gain(parts, weight(rows))

    def numeric_test(self, rows, column):
        known = [row for row in rows if row[0][column] is not None]
        least = 0.1 * weight(known) / len(by_class(self.rows))
        least = self.least if least < self.least + EPSILON else min(least, 25)
        best, highest, n_cuts = None, 0, 0
        for low, high in pairwise(sorted({row[0][column] for row in known})):
            threshold = max(v for v in self.values[column] if v <= (low + high) / 2)
            node = Node(rows, column, threshold)
            parts = node.known_parts(rows)
            if low + 1e-5 < high and min(map(weight, parts)) > least - EPSILON:
                n_cuts += 1
                if gain(parts, weight(rows)) > highest + EPSILON:
                    best, highest = node, gain(parts, weight(rows))
        highest -= log2(max(n_cuts, 1)) / weight(rows)
        return (best, highest) if highest >= EPSILON else None

    def grow(self, rows):
        best, highest = Node(rows), 0
        if weight(rows) <= 2 * self.least - EPSILON or errors(rows) < EPSILON:
            return best
        tests = [
            (self.nominal_test if column in self.nominal else self.numeric_test)(rows, column)
            for column in range(len(self.values))
        ]
        gains = [tests[column][1] for column in self.averaged if tests[column]]
        if not gains:
            return best
        for node, gained in filter(None, tests):
            sizes = [weight(part) for part in node.known_parts(rows)]
            ratio = gained / entropy([*sizes, weight(rows) - sum(sizes)])
            if gained >= sum(gains) / len(gains) - 1e-3 and ratio > highest + EPSILON:
                best, highest = node, ratio
        if best.column is not None:
            best.children = [self.grow(part) for part in best.parts(rows)]
        return best

    def collapse(self, node):
        if sum(errors(leaf.rows) for leaf in node.leaves()) >= errors(node.rows) - 1e-3:
            node.children = []
        for child in node.children:
            self.collapse(child)

    def extra_errors(self, n, e):
        if e < 1:
            none = n * (1 - self.confidence ** (1 / n))
            return none + e * (self.extra_errors(n, 1) - none)
        if e + 0.5 >= n:
            return max(n - e, 0)
        z, f = norm.isf(self.confidence), (e + 0.5) / n
        spread = z * sqrt(f / n - f * f / n + z * z / (4 * n * n))
        return n * (f + z * z / (2 * n) + spread) / (1 + z * z / n) - e

    def estimate(self, node):
        return sum(
            errors(leaf.rows) + self.extra_errors(weight(leaf.rows), errors(leaf.rows))
            for leaf in node.leaves()
            if weight(leaf.rows) >= EPSILON
        )

    def refilled(self, node, rows):
        parts = node.parts(rows) if node.children else []
        children = [self.refilled(c, part) for c, part in zip(node.children, parts, strict=True)]
        return Node(rows, node.column, node.threshold, node.categories, children)

    def prune(self, node):
        if not node.children:
            return node
        node.children = [self.prune(child) for child in node.children]
        heaviest = max(weight(child.rows) for child in node.children)
        largest = [child for child in node.children if weight(child.rows) > heaviest - EPSILON][-1]
        leaf, raised = Node(node.rows), self.refilled(largest, node.rows)
        if self.estimate(leaf) < min(self.estimate(node), self.estimate(raised)) + 0.1 + EPSILON:
            return leaf
        if self.estimate(raised) < self.estimate(node) + 0.1 + EPSILON:
            self.n_raised += 1
            return self.prune(raised)
        return node
