"""A program that asks only for the columns that it reads, as a result of `max_features` does."""

from dataclasses import replace

import numpy as np
import pandas as pd

from thinwood._models.lowered import ModelPart
from thinwood._program.program import Program
from thinwood._trees.network import Network


def columns_read(program: Program) -> list[int]:
    """Return the positions of the input columns on which its answers depend."""
    column_of = program.input_columns
    features = [trees.nodes.feature[trees.nodes.left >= 0] for trees in program.ensembles]
    for inputs in (network.inputs for network in program.networks):
        features += [inputs.feature, inputs.indicated]
    read = np.unique(np.concatenate(features))
    return sorted(set(column_of[read[read < len(column_of)]].tolist()))


def without_unread(program: Program) -> Program:
    """Return the program whose other columns are not needed. At least one column stays."""
    needed = (at for at, column in enumerate(program.columns) if column.is_needed)
    read = columns_read(program) or [next(needed)]
    columns = [
        column if at in read else column._replace(is_needed=False, largest=np.inf)
        for at, column in enumerate(program.columns)
    ]
    return replace(program, columns=columns)


def narrowed(program: Program) -> Program:
    """Return the program whose rows hold only the needed columns, if its model asks for that."""
    places = [at for at, column in enumerate(program.columns) if column.is_needed]
    if not program.source.asks_for_few_columns or len(places) == len(program.columns):
        return program
    n_columns, n_features = len(program.columns), len(program.column_of)
    new = np.searchsorted(places, np.arange(n_columns)).clip(max=len(places) - 1)
    new = np.append(new, np.arange(n_features - n_columns) + len(places))

    def renumbered(part: ModelPart) -> ModelPart:
        if not isinstance(part, Network):
            return replace(part, nodes=part.nodes._replace(feature=new[part.nodes.feature]))
        feature, indicated = new[part.inputs.feature], new[part.inputs.indicated]
        return replace(part, inputs=part.inputs._replace(feature=feature, indicated=indicated))

    return replace(
        program,
        names=[program.column_names[at] for at in places],
        columns=[program.columns[at] for at in places],
        adjusted=[span._replace(column=int(new[span.column])) for span in program.adjusted],
        lookups=[lookup._replace(column=int(new[lookup.column])) for lookup in program.lookups],
        parts=list(map(renumbered, program.parts)),
        sample=None if program.sample is None else program.sample[:, places],
        places=places,
    )


def taken_by(program: Program, table: pd.DataFrame) -> pd.DataFrame:
    """Return those numbered columns of the model's rows that the program takes."""
    if program.places is None:
        return table
    return table[program.places].set_axis(range(len(program.places)), axis=1)
