"""Help in which a long list of options comes in groups."""

from typing import Any

from typer.core import TyperCommand

GROUPS = {
    "Input and output": "output out target model categories truth id fold apply ids report figures "
    "force as_json help",
    "How small": "size sizes tolerance max_changed confidence max_nodes max_bytes max_latency "
    "batch_size",
    "How it is made": "method methods bags learn_from container leaf_bits",
    "How it is judged": "metric validation rows threshold pos_label segments weights groups "
    "repeats",
    "Training a model first": "pool pool_size task",
    "Reading tables": "kind ignore keep text missing allow_unknown separator decimal encoding "
    "header drop_rows sheet first_index absent_is_zero",
    "Running": "seed jobs scheduler",
}
_GROUP_OF = {name: title for title, names in GROUPS.items() for name in names.split()}


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        first = next(iter(GROUPS))
        group_of = _GROUP_OF | ({"confidence": "Running"} if self.name == "predict" else {})
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", *GROUPS)}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                is_option = parameter.param_type_name == "option"
                title = group_of.get(parameter.name or "", first) if is_option else "Arguments"
                sections[title].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
