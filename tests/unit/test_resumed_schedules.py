from pathlib import Path

from evolver.storage.planning import plan_run


def test_a_resume_follows_edits_to_the_schedules_in_its_config():
    def schedules(given, resume=True):
        plan = plan_run({"env": {"id": "toys:Reach-v0"}, "schedules": given}, {}, Path("run"), resume)
        plan.write()
        return {key: (each.from_, each.to) for key, each in plan.config.schedules.items()}

    rate, tau = "algorithm.learning_rate", "algorithm.tau"
    schedules({rate: {"from": 0.01, "to": 0.001}, tau: {"to": 0.1}}, resume=False)
    assert schedules({rate: {"to": 0.001}, tau: {"to": 0.1}}) == {rate: (None, 0.001), tau: (None, 0.1)}
    assert schedules({tau: {"to": 0.2}}) == {tau: (None, 0.2)}
    assert schedules({}) == {}
