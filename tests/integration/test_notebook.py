"""The example notebook, in a real Jupyter kernel."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "examples/tour.ipynb"


class Recorder(NotebookClient):
    """Keeps every redrawing of an output."""

    def process_message(self, msg, cell, cell_index):
        if msg["msg_type"] == "update_display_data":
            self.redrawn.append(msg["content"]["data"]["text/html"])
        return super().process_message(msg, cell, cell_index)


@pytest.mark.slow
def test_the_tour_runs_and_shows_live_progress(monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))
    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.cells.append(nbformat.v4.new_code_cell("assert (runs / 'thermostat.onnx').stat().st_size"))
    client = Recorder(notebook, timeout=200)
    client.redrawn = []
    client.execute()

    def outputs(containing):
        (cell,) = (each for each in notebook.cells if each.cell_type == "code" and containing in each.source)
        return cell.outputs

    (display,) = outputs("covey.train(")
    final = display.data["text/html"]
    assert [text in final for text in ("Training ppo", "100% of stop.env_steps", "<polyline", "Finished")] == [True] * 4
    shares = {float(share) for html in client.redrawn for share in re.findall(r'<progress value="([\d.]+)"', html)}
    assert {share for share in shares if 0 < share < 1}
    assert len(outputs("covey.start(")) == 1
    assert "EvaluationEvent" in outputs("evaluations[-1]")[0].data["text/plain"]
    assert "image/png" in outputs("energy.plot")[0].data
    assert re.match(r"\[2 \d 0\]", outputs("act_batch")[0].text)  # it heats a cold room, and cools a warm one
    assert not [each for cell in notebook.cells for each in cell.get("outputs", ()) if each.get("name") == "stderr"]
