"""Several GPUs, and work that is still pending on a stream."""

import threading
import time

import numpy as np
import pandas as pd
import pytest

import cuexplain as cx
from cuexplain.core.device import Device, to_host
from cuexplain.data.schema import Schema
from cuexplain.data.table import FrameTable
from cuexplain.kernels.resident import Resident
from cuexplain.shapley.shap_backend import GPUTreeExplainer
from tests.devices.methods import METHODS, function


def test_the_emulator_catches_each_kind_of_fault(emulator):
    with emulator.cuda.Device(1):
        elsewhere = emulator.ones(3)
    with pytest.raises(ValueError, match="different from the current device"):
        elsewhere + 1
    with pytest.raises(AssertionError, match="wrap"):
        emulator.ones(3)[np.array([3])]

    model, stream = emulator.ones(3), emulator.cuda.Stream(non_blocking=True)
    with stream, pytest.raises(AssertionError, match="used while"):
        model + 1
    emulator.cuda.get_current_stream().synchronize()
    with stream:
        fetched = (model + 1).get(blocking=False)
    assert np.isnan(fetched).all()
    stream.synchronize()
    assert fetched.tolist() == [2, 2, 2]

    emulator.faults.clear()
    array = emulator.ones(3)
    emulator.cuda.get_current_stream().synchronize()
    with stream:
        array.sum()
    del array
    assert "freed while" in emulator.faults.pop()
    stream.synchronize()


def test_threads_share_one_device_copy(cupy, monkeypatch):
    model, put, copies = Resident(), Device.put, []
    model.splits = np.arange(3)
    monkeypatch.setattr(Device, "put", lambda *arguments: time.sleep(0.01) or put(*arguments))
    threads = [threading.Thread(target=lambda: copies.append(model.on(Device(0)))) for _ in "1234"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(copies) == 4 and all(copy is copies[0] for copy in copies)


@pytest.mark.parametrize("layout", ["C", "F", "strided"])
@pytest.mark.parametrize("n_background", [0, 30])
def test_host_rows_go_through_several_streams(layout, n_background, forest, X, cupy, monkeypatch):
    monkeypatch.setattr("cuexplain.kernels.cuda.chunks._PINNED_BYTES", 20_000)
    rows = np.repeat(X, 2, axis=1)[:, ::2] if layout == "strided" else np.asarray(X, order=layout)
    data = X[:n_background] if n_background else None
    found, wanted = (
        cx.TreeExplainer(forest, data, device=device, n_jobs=4).shap_values(rows)
        for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(found, wanted, atol=2e-6 * abs(wanted).max())


@pytest.fixture
def second_gpu(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return Device(1)


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:1", "cuda:0", "cpu"])
@pytest.mark.parametrize("name", METHODS)
def test_data_on_a_gpu_that_is_not_current(name, device, forest, X, second_gpu):
    found = METHODS[name](forest, second_gpu.put(X[:50]), device=device)()
    assert Device.of(found) != Device(0)
    wanted = METHODS[name](forest, X[:50], device="cpu")()
    np.testing.assert_allclose(to_host(found), wanted, atol=2e-6)


def test_an_explanation_works_on_its_own_gpu(forest, X, second_gpu):
    explanation = cx.TreeExplainer(forest)(second_gpu.put(X[:5]))
    found, host = explanation[[4, 0]].abs.mean(0), explanation.to_host()
    assert found.device == second_gpu
    np.testing.assert_allclose(found.values.get(), abs(host.values[[4, 0]]).mean(0))
    assert explanation.summary("pandas").equals(host.summary("pandas"))


@pytest.mark.parametrize("key", [5, [0, 5], [-6], np.array([7]), (slice(None), [4])])
def test_an_index_past_the_end_raises(key, cupy):
    with pytest.raises(IndexError):
        cx.Explanation(cupy.ones((5, 4)))[key]


def test_tensors_are_read_after_the_stream_that_fills_them(forest, X, emulator):
    rows = emulator.asarray(X[:5])
    found = cx.ExactExplainer(lambda rows: emulator.Tensor(function(rows.get())), rows)(rows)
    np.testing.assert_allclose(found.values.get(), cx.ExactExplainer(function, X[:5])(X[:5]).values)
    explainer = cx.TreeExplainer(forest)
    values = explainer.shap_values(emulator.Tensor(X[:5]))
    np.testing.assert_array_equal(values.get(), explainer.shap_values(rows).get())


def test_shaps_gpu_explainer_takes_the_gpu_for_any_job(forest, cupy):
    assert GPUTreeExplainer(forest).explainer.device == "cuda"


def test_a_gpu_booster_is_not_given_host_rows_in_place(X, monkeypatch):
    xgboost = pytest.importorskip("xgboost")
    rows = np.where(X > 1, -9, X)
    model = xgboost.XGBRegressor(n_estimators=2, missing=-9).fit(rows, X[:, 0])
    config = model.get_booster().save_config().replace('"device":"cpu"', '"device":"cuda:0"')
    monkeypatch.setattr(xgboost.Booster, "save_config", lambda booster: config)
    monkeypatch.setattr(xgboost.Booster, "inplace_predict", None)
    explanation = cx.TreeExplainer(model)(rows)
    wanted = model.get_booster().predict(xgboost.DMatrix(rows, missing=-9))
    np.testing.assert_allclose(
        explanation.values.sum(1) + explanation.base_values, wanted, atol=1e-5
    )


def test_a_float32_device_frame_stays_float32(X, cupy):
    class DeviceFrame(FrameTable):
        """Read as a cuDF frame is: a column at a time."""

        device = Device(0)

        def column(self, position):
            host = FrameTable(self.native).column(position)
            return type(host)(host.kind, cupy.asarray(host.values))

    frame = pd.DataFrame(X[:5], columns=list("abcd"), dtype=np.float32)
    table = DeviceFrame(frame)
    encoded = Schema.of(table).encode(table)
    assert encoded.dtype == np.float32
    np.testing.assert_array_equal(encoded.get(), frame)
    mixed = DeviceFrame(frame.assign(d=2**24 + 1))
    assert mixed.numbers([0, 1]).dtype == np.float32
    assert mixed.numbers().get()[0, 3] == 2**24 + 1
