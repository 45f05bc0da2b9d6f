"""Each method straight from its definition, in plain loops and exact fractions.

Nothing here is shared with the library. `labels` is a list of rows, each a list of class codes.
"""

from fractions import Fraction
from itertools import combinations
from math import sqrt

import numpy as np


def members_of(case):
    return range(case.n_members)


def rows_of(case):
    return zip(case.labels.tolist(), case.y.tolist(), strict=True)


def signature(case, member):
    return [1 if row[member] == true else -1 for row, true in rows_of(case)]


def accuracy_score(case, member):
    return sum(signature(case, member))


def class_counts(case, row, members):
    return [sum(row[member] == code for member in members) for code in range(case.n_classes)]


def vote_error(case, members):
    lost = Fraction(0)
    for row, true in rows_of(case):
        counts = class_counts(case, row, members)
        lost += 1 - Fraction(int(counts[true] == max(counts)), counts.count(max(counts)))
    return lost / len(case.y)


def greedy(case, key):
    """Add the outsider with the smallest key, or the lowest index among equals."""
    chosen = []
    while len(chosen) < case.n_members:
        outsiders = [member for member in members_of(case) if member not in chosen]
        chosen.append(min(outsiders, key=lambda member: key(chosen, member)))
    return chosen


def w1p(case):
    return sorted(members_of(case), key=lambda member: -accuracy_score(case, member))


def second_order(case, *negative):
    def sign(code):
        return -1 if code in negative else 1

    return [
        [
            sum(sign(true) * sign(row[i]) * sign(row[j]) for row, true in rows_of(case))
            for j in members_of(case)
        ]
        for i in members_of(case)
    ]


def walsh_matrix(case):
    """Sum over one class against the rest. Of two equal sides, that with class 0 is -1."""
    total, classes = np.zeros((case.n_members, case.n_members), int), set(range(case.n_classes))
    for code in range(case.n_classes if case.n_classes > 2 else 1):
        sides = [
            (sum(y in side for y in case.y), min(side), side) for side in ({code}, classes - {code})
        ]
        count, _, rarer = min(sides)
        if count:
            total += second_order(case, *rarer)
    return total


def w2p_at(case, size, threshold):
    return _w2p_from(walsh_matrix(case), w1p(case), size, threshold)


def _w2p_from(coefficients, ranking, size, threshold):
    chosen = ranking[: min(threshold - 1, size)]
    while len(chosen) < size:
        outsiders = [member for member in ranking if member not in chosen]
        chosen.append(min(outsiders, key=lambda j: sum(coefficients[i][j] for i in chosen)))
    return chosen


def w2p(case, size, start):
    """Return the members and the threshold of Algorithm 1."""
    thresholds, known = list(range(start, size + 1)), (walsh_matrix(case), w1p(case))
    errors = [float(vote_error(case, _w2p_from(*known, size, u))) for u in thresholds]
    if len(errors) > 3:
        errors = np.polyval(np.polyfit(thresholds, errors, 2), thresholds)
    for threshold, error in zip(thresholds, errors, strict=True):
        if error <= min(errors) + 1e-9:
            if error <= vote_error(case, w1p(case)[:size]) + 1e-9:
                return _w2p_from(*known, size, threshold), threshold
            break
    return w1p(case)[:size], size


def epic_contributions(case):
    totals = [0] * case.n_members
    for row, true in rows_of(case):
        counts = class_counts(case, row, members_of(case))
        largest, second = sorted(counts, reverse=True)[:2]
        for member, y_pred in enumerate(row):
            if y_pred != true:
                totals[member] += counts[true] - counts[y_pred] - largest
            elif counts[true] == largest:
                totals[member] += second
            else:
                totals[member] += 2 * largest - counts[true]
    return totals


def epic(case):
    contributions = epic_contributions(case)
    return sorted(members_of(case), key=lambda member: -contributions[member])


def margins(case, members):
    signatures = [signature(case, member) for member in members]
    return [sum(column[row] for column in signatures) for row in range(len(case.y))]


def oo(case):
    whole = margins(case, members_of(case))
    squares = sum(margin * margin for margin in whole)
    reference = [1 - Fraction(margin * sum(whole), squares) if squares else 0 for margin in whole]
    along = [
        sum(c * r for c, r in zip(signature(case, member), reference, strict=True))
        for member in members_of(case)
    ]
    return sorted(members_of(case), key=lambda member: -along[member]) if any(along) else w1p(case)


def mdp(case, reference=lambda position: 2 * sqrt(2 * position)):
    def distance(chosen, member):
        aim = Fraction(reference(len(chosen) + 1))
        return sum((margin - aim) ** 2 for margin in margins(case, [*chosen, member]))

    return greedy(case, distance)


def rep(case):
    return greedy(
        case, lambda chosen, j: (vote_error(case, [*chosen, j]), -accuracy_score(case, j))
    )


def obp(case):
    n_rows = len(case.y)
    weights, chosen = [Fraction(1, n_rows)] * n_rows, []

    def least_wrong():
        return min(
            (sum(w for w, c in zip(weights, signature(case, j), strict=True) if c < 0), j)
            for j in members_of(case)
            if j not in chosen
        )

    while len(chosen) < case.n_members:
        error, member = least_wrong()
        if error > Fraction(1, 2):
            weights = [Fraction(1, n_rows)] * n_rows
            error, member = least_wrong()
        if 0 < error < Fraction(1, 2):
            pairs = zip(weights, signature(case, member), strict=True)
            weights = [w / (2 * error if c < 0 else 2 * (1 - error)) for w, c in pairs]
        chosen.append(member)
    return chosen


def auto(case):
    def squared_error(chosen, member):
        size = len(chosen) + 1
        return sum(
            (count - size * (code == true)) ** 2
            for row, true in rows_of(case)
            for code, count in enumerate(class_counts(case, row, [*chosen, member]))
        )

    return greedy(case, squared_error)


def unp(case):
    return list(members_of(case))


def ensemble_is_right(case, members):
    counted = [(class_counts(case, row, members), true) for row, true in rows_of(case)]
    return [counts[true] > max(counts[:true] + counts[true + 1 :]) for counts, true in counted]


def complement(case):
    def rescued(chosen, member):
        pairs = zip(ensemble_is_right(case, chosen), signature(case, member), strict=True)
        return sum(c > 0 and not right for right, c in pairs)

    return greedy(case, lambda chosen, member: -rescued(chosen, member))


def uwa(case):
    def score(chosen, member):
        if not chosen:
            return accuracy_score(case, member)
        shares = [
            Fraction(margin + len(chosen), 2 * len(chosen)) for margin in margins(case, chosen)
        ]
        rows = zip(ensemble_is_right(case, chosen), shares, signature(case, member), strict=True)
        return sum((1 - share if right else share) * c for right, share, c in rows)

    return greedy(case, lambda chosen, member: -score(chosen, member))


def concurrency(case):
    earned = {(True, 1): 1, (False, 1): 2, (True, -1): 0, (False, -1): -2}

    def score(removed, member):
        right = ensemble_is_right(case, [m for m in members_of(case) if m not in removed])
        return sum(earned[pair] for pair in zip(right, signature(case, member), strict=True))

    return greedy(case, score)[::-1]


def cohen(first, second):
    n = len(first)
    agreement = Fraction(sum(a == b for a, b in zip(first, second, strict=True)), n)
    chance = sum(Fraction(first.count(code) * second.count(code), n * n) for code in set(first))
    return 1 if chance == 1 else (agreement - chance) / (1 - chance)


def kappa(case):
    y_pred = case.labels.T.tolist()
    ranked = sorted(
        combinations(members_of(case), 2), key=lambda p: cohen(y_pred[p[0]], y_pred[p[1]])
    )
    return list(dict.fromkeys(member for pair in ranked for member in pair)) or [0]


def kappa_against_vote(case):
    def key(chosen, member):
        if len(chosen) < 2:
            return kappa(case).index(member)
        counts = [class_counts(case, row, chosen) for row, _ in rows_of(case)]
        return cohen([c.index(max(c)) for c in counts], case.labels[:, member].tolist())

    return greedy(case, key)


def rep_backfit(case, size):
    def best(others, excluded):
        outsiders = [j for j in members_of(case) if j not in excluded]
        return min(
            outsiders, key=lambda j: (vote_error(case, [*others, j]), -accuracy_score(case, j))
        )

    chosen = []
    while len(chosen) < size:
        chosen.append(best(chosen, chosen))
        changed = 3 <= len(chosen) < case.n_members
        while changed:
            changed = False
            for position in range(len(chosen)):
                others = chosen[:position] + chosen[position + 1 :]
                rival = best(others, chosen)
                if vote_error(case, [*others, rival]) < vote_error(case, chosen):
                    chosen[position], changed = rival, True
    return chosen


def shared_error_matrix(case):
    wrong = [{r for r, c in enumerate(signature(case, j)) if c < 0} for j in members_of(case)]

    def entry(i, j):
        if i == j:
            return len(wrong[i]) / len(case.y)
        return sum(len(wrong[i] & wrong[j]) / len(wrong[k]) for k in (i, j) if wrong[k]) / 2

    return np.array([[entry(i, j) for j in members_of(case)] for i in members_of(case)])


def margin_weights(case, penalty):
    """Fit the weights by coordinate descent."""
    signatures = np.array([signature(case, member) for member in members_of(case)])
    gram, weights = signatures @ signatures.T / len(case.y), np.zeros(case.n_members)
    for _ in range(1500):
        for j in members_of(case):
            weights[j] = max(0, weights[j] + signatures[j].mean() - penalty / 2 - gram[j] @ weights)
    return weights


def cluster_leaders(case, size):
    def distance(pair):
        return np.mean([case.labels[:, i] != case.labels[:, j] for i in pair[0] for j in pair[1]])

    clusters = [[member] for member in members_of(case)]
    while len(clusters) > size:
        first, second = min(combinations(clusters, 2), key=distance)
        clusters.remove(second)
        first.extend(second)
    ranking = w1p(case)
    return {min(cluster, key=ranking.index) for cluster in clusters}


ORDERINGS = {
    method.__name__: method
    for method in (auto, w1p, epic, oo, mdp, rep, obp, unp, complement, uwa, concurrency, kappa)
}
