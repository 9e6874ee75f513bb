from evolver.reporting.reminder import Reminder


def test_a_long_wait_is_mentioned_once_and_a_short_one_is_not(caplog):
    reminder = Reminder()
    for now, missing in [(0, ["learner"]), (10, ["learner"]), (15, []), (40, []), (41, ["actor"]), (70, ["actor"])]:
        reminder.review(missing, now)
    reminder.review(["actor"], 500)
    assert [message.partition(";")[0] for message in caplog.messages] == ["the run is still waiting for: actor"]
