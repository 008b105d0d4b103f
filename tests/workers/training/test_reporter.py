"""What a running job tells the supervisor."""

from fitd.protocol.training import Warned
from workers.training.reporter import Reporter


def test_any_error_in_writing_a_checkpoint_or_a_model_is_reported(tmp_path, caplog):
    reporter = Reporter((sent := []).append, tmp_path)
    reporter.save("no checkpoint")
    reporter.in_background(lambda: 1 / 0)
    reporter.close()
    assert [m.notice.code for m in sent if isinstance(m, Warned)] == ["checkpoint_failed"]
    assert "ZeroDivisionError" in caplog.text
