from optuna.trial import create_trial

from common.config.layers import Layer
from common.config.loading import resolve
from covey.sweeps.table import as_table, own_names


def test_an_alias_is_printed_as_the_key_that_it_stands_for():
    config = resolve([Layer.of({"env.id": "Pendulum-v1"}, {})])
    trial = create_trial(value=1, user_attrs={"values": {"algorithm.lr": 0.01, "env.kwargs.lr": 2}})
    table = as_table([trial], own_names(["algorithm.lr", "env.kwargs.lr"], config), "return", None)
    assert [line.split()[-2:] for line in table.splitlines()] == [
        ["algorithm.learning_rate", "env.kwargs.lr"],
        ["0.01", "2"],
    ]
