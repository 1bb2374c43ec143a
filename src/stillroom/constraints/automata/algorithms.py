"""The subset construction and minimisation, compiled. Edges are rows of source, low, high and target."""

import numpy as np
from numba import njit

from stillroom.constraints.automata.fragments import FREE, HIGH, LOW, MOST_EDGES, MOST_STATES, SOURCE, TARGET

MOST_WORK, MOST_MEMBERS = 200_000_000, 20_000_000  # Hold a refusal to a few seconds and a few hundred megabytes.


@njit(cache=True)
def grouped(keys: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: the indices of key `k` are `order[first[k] : first[k + 1]]`."""
    first = np.zeros(groups + 2, np.int64)
    for key in keys:
        first[key + 2] += 1
    for group in range(groups):
        first[group + 2] += first[group + 1]
    order = np.empty(len(keys), np.int32)
    for index in range(len(keys)):
        order[first[keys[index] + 1]] = index
        first[keys[index] + 1] += 1
    return first[:-1], order


@njit(cache=True)
def distances(sources: np.ndarray, targets: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """The fewest edges from each state to a goal, or -1."""
    first, incoming = grouped(targets, len(goal))
    distance = np.full(len(goal), -1, np.int32)
    queue = [state for state in range(len(goal)) if goal[state]]
    for state in queue:
        distance[state] = 0
    done = 0
    while done < len(queue):
        state, done = queue[done], done + 1
        for edge in incoming[first[state] : first[state + 1]]:
            if distance[sources[edge]] < 0:
                distance[sources[edge]] = distance[state] + 1
                queue.append(sources[edge])
    return distance


@njit(cache=True)
def scrambled(number: int) -> np.int64:
    """SplitMix64's finaliser."""
    bits = np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))


@njit(cache=True)
def _extend(edges: list[int], source: int, low: int, high: int, target: int) -> None:
    if len(edges) and edges[-4] == source and edges[-2] == low - 1 and edges[-1] == target:
        edges[-2] = high
    else:
        for number in (np.int64(source), np.int64(low), np.int64(high), np.int64(target)):
            edges.append(number)  # type: ignore[arg-type]


@njit(cache=True)
def subsets(size: int, edges: np.ndarray, own: int) -> tuple[np.ndarray, np.ndarray]:
    """Determinise two fragments side by side. The first has the states below `own`, and where it dies, all does.

    Gives the edges, and for each state whether it holds the exit of the first and of the second. Past a limit, it gives
    no states.
    """
    first, outgoing = grouped(2 * edges[:, SOURCE] + (edges[:, LOW] != FREE), 2 * size)
    members, bounds, exits, result = [0][:0], [0], [0][:0], [0][:0]
    known = {np.int64(0): -1}
    alone = np.full(size, -2, np.int64)  # The subset that a lone target leads to, once it is known.
    seen, turn, work = np.zeros(size, np.int64), 0, 0
    reading, active, stack = np.empty(0, np.int64), [0][:0], [0, own]

    # One pass handles one range of symbols out of `state`. Before the first state, it makes the start.
    state, at, low, high = -1, 0, 0, 0
    while work < MOST_WORK and len(exits) <= MOST_STATES and len(members) < MOST_MEMBERS:
        lone = stack[0] if len(stack) == 1 else -1
        target = alone[lone] if lone >= 0 else -2
        if target == -2:
            turn, digest, vital = turn + 1, np.int64(0), False
            while len(stack):
                member, work = stack.pop(), work + 1
                if seen[member] != turn:
                    seen[member] = turn
                    for edge in outgoing[first[2 * member] : first[2 * member + 1]]:
                        stack.append(edges[edge, TARGET])
                    if first[2 * member + 2] > first[2 * member + 1] or member == 1 or member == own + 1:
                        members.append(member)
                        digest, vital = digest + scrambled(member), vital or member < own

            # Two subsets share a 64-bit digest about once in 2⁶⁴ pairs.
            if not vital and state >= 0:
                target = -1
            elif state >= 0 and digest in known:
                target = known[digest]
            else:
                target = known[digest] = len(exits)
                exits.append((seen[1] == turn) + 2 * (seen[own + 1] == turn))
                bounds.append(len(members))
            del members[bounds[-1] :]
            if lone >= 0:
                alone[lone] = target
        if state >= 0 and target >= 0:
            _extend(result, state, low, high, target)

        active = [edge for edge in active if edges[edge, HIGH] > high]
        while not len(active) and at == len(reading):
            state += 1
            if state == len(exits):
                return np.array(result).astype(np.int32).reshape(-1, 4), np.array(exits)
            keys = [
                (np.int64(edges[edge, LOW]) << 32) + edge
                for member in members[bounds[state] : bounds[state + 1]]
                for edge in outgoing[first[2 * member + 1] : first[2 * member + 2]]
            ]
            reading, at = np.sort(np.array(keys)), 0

        low = high + 1 if len(active) else reading[at] >> 32
        while at < len(reading) and reading[at] >> 32 == low:
            active.append(reading[at] & 0xFFFFFFFF)
            at += 1
        high = (reading[at] >> 32) - 1 if at < len(reading) else 1 << 30
        stack.clear()
        for edge in active:
            high = min(high, edges[edge, HIGH])
            stack.append(edges[edge, TARGET])
        work += 4 * len(active) + (MOST_WORK if len(result) > 4 * MOST_EDGES else 0)
    return np.empty((0, 4), np.int32), np.empty(0, np.int64)


@njit(cache=True)
def equivalence(edges: np.ndarray, accepting: np.ndarray) -> np.ndarray:
    """Hopcroft's refinement: a block for each state, or -1 for one that leads to no match.

    A block splits by the set of symbols that lead into a splitter. That set is digested as `Σ h(high + 1) − h(low)`,
    which telescopes, so it does not matter how the set is cut into ranges and the alphabet's size costs nothing.
    """
    size = len(accepting)
    first, incoming = grouped(edges[:, TARGET], size)
    live = distances(edges[:, SOURCE], edges[:, TARGET], accepting) >= 0
    block = np.where(live, np.where(accepting, 0, 1), 2)
    bounds, order = grouped(block, 3)
    begin, end, waiting = [bounds[0], bounds[1], bounds[2]], [bounds[1], bounds[2], bounds[3]], [0, 1]
    place = np.empty(size, np.int64)
    for index in range(size):
        place[order[index]] = index
    digest, marked, is_touched = np.zeros(size, np.int64), np.zeros(size + 3, np.int64), np.zeros(size, np.bool_)

    while len(waiting):
        splitter, touched, affected = waiting.pop(), [0][:0], [0][:0]
        for state in order[begin[splitter] : end[splitter]]:
            for edge in incoming[first[state] : first[state + 1]]:
                source = edges[edge, SOURCE]
                if not is_touched[source]:
                    is_touched[source], digest[source] = True, 0
                    touched.append(source)
                digest[source] += scrambled(edges[edge, HIGH] + 1) - scrambled(edges[edge, LOW] + 0)

        for state in touched:  # Move them to the front of their blocks.
            home, is_touched[state] = block[state], False
            if not marked[home]:
                affected.append(home)
            front = begin[home] + marked[home]
            order[place[state]], place[order[front]] = order[front], place[state]
            order[front], place[state] = state, front
            marked[home] += 1

        for home in affected:
            start, stop, marked[home] = begin[home], begin[home] + marked[home], 0
            cuts = [start]
            if stop - start > 1:
                states = order[start:stop].copy()
                for offset, index in enumerate(np.argsort(digest[states])):
                    order[start + offset], place[states[index]] = states[index], start + offset
                    if offset and digest[states[index]] != digest[order[start + offset - 1]]:
                        cuts.append(start + offset)
            cuts.append(stop)
            cuts.append(end[home])

            # The largest piece keeps the block's name, and need not split the others.
            largest = 0
            for piece in range(len(cuts) - 1):
                if cuts[piece + 1] - cuts[piece] > cuts[largest + 1] - cuts[largest]:
                    largest = piece
            begin[home], end[home] = cuts[largest], cuts[largest + 1]
            for piece in range(len(cuts) - 1):
                if piece != largest and cuts[piece] < cuts[piece + 1]:
                    for state in order[cuts[piece] : cuts[piece + 1]]:
                        block[state] = len(begin)
                    waiting.append(len(begin))
                    begin.append(cuts[piece])
                    end.append(cuts[piece + 1])
    return np.where(live, block, -1)


@njit(cache=True)
def quotient(edges: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges between blocks, and a state of each. Breadth-first numbers make equal languages equal arrays."""
    first, outgoing = grouped(edges[:, SOURCE], len(block))
    number, states, result = np.full(len(block) + 3, -1, np.int64), [0], [0][:0]
    number[block[0]], done = 0, 0
    while done < len(states):
        for edge in outgoing[first[states[done]] : first[states[done] + 1]]:
            target = block[edges[edge, TARGET]]
            if target >= 0:
                if number[target] < 0:
                    number[target] = len(states)
                    states.append(edges[edge, TARGET])
                _extend(result, done, edges[edge, LOW] + 0, edges[edge, HIGH] + 0, number[target])
        done += 1
    return np.array(result).astype(np.int32).reshape(-1, 4), np.array(states)
