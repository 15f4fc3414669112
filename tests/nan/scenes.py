"""Small programs, each a function of the device. In FAULTY, `# BUG` marks the line to be found."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

FAULTY, CORRECT = {}, {}


def faulty(cause, words):
    return lambda scene: FAULTY.setdefault(scene.__name__, (scene, cause, words))[0]


def correct(scene):
    return CORRECT.setdefault(scene.__name__, scene)


def train(model, loss_of, steps=3, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(steps):
        optimizer.zero_grad()
        loss_of(step).backward()
        optimizer.step()


class Standardise(nn.Module):
    def forward(self, x):
        return (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)  # BUG


@faulty("exp_range", "112")
def exp_with_no_module(device):
    scores = torch.tensor([1.0, 112.0], device=device)
    weights = scores.exp()  # BUG
    print(weights / weights.sum())


@faulty(None, "0 / 0")
def carried_in_8_bits(device):
    x = torch.tensor([[1.0, 2.0], [0.0, 0.0]], device=device)
    scaled = x / x.amax(1, keepdim=True)  # BUG
    print(scaled.to(torch.float8_e4m3fn).T.contiguous().float())


@faulty(None, "cast to float8_e5m2")
def too_large_for_8_bits(device):
    codes = torch.full((64,), 1e6, device=device).to(torch.float8_e5m2)  # BUG
    print(codes.float() * 0.5)


@correct
def every_finite_8_bit_float(device):
    for dtype, count in (torch.float8_e4m3fn, 0x7F), (torch.float8_e5m2, 0x7C):
        codes = torch.arange(count, dtype=torch.uint8, device=device)
        print(torch.cat([codes, codes + 128]).view(dtype).float().sum())


@faulty("zero_spread", "0 / 0 in 0 (Standardise)")
def constant_row_in_evaluation(device):
    model = nn.Sequential(Standardise(), nn.Linear(4, 2)).to(device)
    with torch.inference_mode():
        model(torch.ones(2, 4, device=device))


@faulty("ignored_labels", "at step 2")
def all_labels_ignored(device):
    model = nn.Linear(4, 3).to(device)

    def loss_of(step):
        labels = torch.full((2,), -100 if step == 2 else 1, device=device)
        return F.cross_entropy(model(torch.ones(2, 4, device=device)), labels)  # BUG

    train(model, loss_of)


@faulty("masked_row", "NaN")
def fully_masked_row(device):
    keep = torch.tensor([[True, False], [False, False]], device=device)
    scores = torch.randn(2, 2, device=device).masked_fill(~keep, -math.inf)
    weights = scores.softmax(-1)  # BUG
    weights.sum().item()


@faulty("exp_range", "112")
def exp_beside_a_mask(device):
    scores = torch.tensor([-math.inf, 112.0], device=device)
    weights = scores.exp()  # BUG
    print(weights / weights.sum())


@faulty("fp16_range", "cast to float16")
def cast_beyond_float16(device):
    small = torch.full((4,), 1e5, device=device).half()  # BUG
    torch.allclose(small - small, torch.zeros_like(small))


@faulty("fp16_range", "turned the result to 0")
def norm_whose_squares_overflow(device):
    x = torch.full((2, 8), 300.0, device=device).half()
    variance = x.pow(2).mean(-1, keepdim=True)  # BUG
    (x * variance.rsqrt()).tolist()


@faulty("adam_epsilon", "a parameter")
def adam_in_float16(device):
    model = nn.Linear(4, 1).to(device).half()
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    model(torch.zeros(2, 4, device=device).half()).sum().backward()
    optimizer.step()  # BUG


@faulty("growing_loss", "Inf")
def diverging(device):
    model, x = nn.Linear(4, 1).to(device), torch.full((2, 4), 30.0, device=device)
    train(model, lambda step: model(x).square().mean(), steps=40)  # BUG


@faulty("derivative", "backward pass (SqrtBackward0)")
def sqrt_of_zero_in_backward(device):
    model = nn.Linear(4, 2, bias=False).to(device)

    def loss_of(step):
        squares = model(torch.zeros(2, 4, device=device)).square().sum(1)
        distance = squares.sqrt()  # BUG
        return distance.mean()

    train(model, loss_of)


@faulty("derivative", "backward pass (LogBackward0)")
def where_after_log(device):
    model = nn.Linear(1, 2, bias=False).to(device)

    def loss_of(step):
        x = model(torch.zeros(1, 1, device=device))
        logs = x.log()  # BUG
        return torch.where(x > 0, logs, 0.0).sum()

    train(model, loss_of)


@faulty("derivative", "every step")
def a_scaler_that_skips_every_step(device):
    model, scaler = nn.Linear(4, 2, bias=False).to(device), torch.amp.GradScaler(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(10):
        optimizer.zero_grad()
        loss = model(torch.zeros(2, 4, device=device)).square().sum().sqrt()  # BUG
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


@faulty(None, "0 / 0")
def a_scaler_that_skips_a_loss_of_nan(device):
    model, scaler = nn.Linear(4, 2).to(device), torch.amp.GradScaler(device)
    optimizer, scores = torch.optim.SGD(model.parameters(), lr=0.1), model(torch.ones(3, 4, device=device))
    spread = scores - scores[0]
    loss = (spread / spread).sum()  # BUG
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()


@faulty("empty_mean", "the host")
def metric_of_an_absent_class(device):
    hits, chosen = torch.ones(4, device=device), torch.zeros(4, dtype=torch.bool, device=device)
    recall = hits[chosen].mean()  # BUG
    print(f"{recall:.2f}")


@faulty("multiplied_mask", "x 0")
def missing_labels_masked_by_multiplying(device):
    model, y = nn.Linear(2, 2).to(device), torch.from_numpy(np.array([1.0, np.nan], "float32")).to(device)

    def loss_of(step):
        errors = (model(torch.ones(2, device=device)) - y).square()
        return (errors * ~y.isnan()).sum()  # BUG

    train(model, loss_of)


@faulty("data", "the loss")
def nan_in_the_data(device):
    model, x = nn.Linear(2, 2).to(device), torch.from_numpy(np.array([[1.0, np.nan]], "float32")).to(device)
    train(model, lambda step: model(x).sum())  # BUG


def scaled_by_hand(device, skip_or):
    x, master, scale = torch.full((64, 4), 8.0, device=device), torch.ones(4, device=device), 2.0**8
    for _ in range(12):
        weight = master.half().requires_grad_()
        ((x.half() * weight).float().square().mean() * scale).backward()
        norm = weight.grad.float().abs().max()
        if skip_or(~torch.isfinite(norm), norm).item() == -1:
            scale /= 2
            continue
        master -= 1e-3 * weight.grad.float() / scale
        scale *= 4


@faulty("multiplied_mask", "x")
def overflow_flag_blended_by_multiplying(device):
    scaled_by_hand(device, lambda unusable, norm: unusable * -1.0 + ~unusable * norm)  # BUG


@faulty(None, "log of")
def a_verdict_on_its_own_result(device):
    result = torch.tensor([-1.0, 2.0], device=device).log()  # BUG
    print("ok" if result.isfinite().all() else "wrong")


@faulty("log_of_probability", "log of 0")
def a_loop_that_gives_up(device):
    for scale in (1, 10, 1000):
        chances = (torch.tensor([0.0, 1.0], device=device) * scale).softmax(0)
        entropy = -(chances * chances.log()).sum()  # BUG
        if not torch.isfinite(entropy):
            print("diverged")
            break


@correct
def missing_features_scaled(device):
    print(torch.tensor([1.0, math.nan], device=device) * 2)


@correct
def overflow_flag_selected(device):
    scaled_by_hand(device, lambda unusable, norm: torch.where(unusable, -1.0, norm))


@correct
def imputed(device):
    ratio = torch.zeros(4, device=device) / torch.zeros(4, device=device)
    print(ratio.nan_to_num(), torch.where(ratio.isnan(), 0.0, ratio), ratio.nansum().item())
    ratio[ratio != ratio] = 0
    print(ratio)


@correct
def missing_labels_selected(device):
    model, y = nn.Linear(2, 2).to(device), torch.tensor([1.0, math.nan], device=device)
    print(y)
    train(model, lambda step: F.mse_loss(model(torch.ones(2, device=device))[~y.isnan()], y[~y.isnan()]))


@correct
def masks_of_minus_infinity(device):
    model = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).to(device)
    mask, x = nn.Transformer.generate_square_subsequent_mask(4, device), torch.randn(2, 4, 8, device=device)
    train(model, lambda step: model(x, mask).square().mean())
    lowest = mask.nan_to_num()
    for scores in (lowest + lowest, lowest.half(), torch.eye(4, device=device).log()):
        print(scores, scores.softmax(-1), scores.argmax(-1))


@correct
def padded_rows_zeroed_afterwards(device):
    model = nn.Sequential(Standardise(), nn.Linear(4, 2)).to(device)
    x = torch.cat([torch.randn(1, 4), torch.zeros(1, 4)]).to(device)
    with torch.no_grad():
        print(model(x)[:1].sum().item(), model(x).masked_fill(x[:, :2] == 0, 0.0))


@correct
def bad_batches_skipped(device):
    model = nn.Linear(4, 3).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(6):
        labels = torch.full((2,), -100 if step % 2 else 1, device=device)
        loss = F.cross_entropy(model(torch.ones(2, 4, device=device)), labels)
        optimizer.zero_grad()
        loss.backward()
        if torch.isfinite(loss):
            optimizer.step()
        else:
            print("skipped", loss.item())


@correct
def tested_in_python(device):
    for count in (1.0, 0.0, 1.0):
        value = (torch.zeros((), device=device) / count).item()
        if math.isnan(value):
            continue


@correct
def left_out_by_numpy(device):
    per_class = (torch.tensor([1.0, 0.0], device=device) / torch.tensor([2.0, 0.0], device=device)).cpu().numpy()
    print(np.nanmean(per_class))


@correct
def left_out_by_a_comprehension(device):
    scores = [(torch.zeros((), device=device) / count).item() for count in (1, 0)]
    print([score for score in scores if not math.isnan(score)])


@correct
def replaced_as_its_last_act(device):
    mean = torch.zeros(0, device=device).mean()
    if mean.isnan():
        mean = 0.0


@correct
def equal_logs_of_zero(device):
    logs = torch.eye(2, device=device).log()
    print(torch.isclose(logs, logs.clone()).all())


@correct
def a_loss_scaler_skips_overflows(device):
    model, scaler = nn.Linear(4, 2).to(device), torch.amp.GradScaler(device, init_scale=2.0**24)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(6):
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = model(torch.randn(2, 4, device=device)).float().square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        print(nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2.0**24


@correct
def infinities_that_are_meant(device):
    best = torch.tensor(math.inf, device=device)
    print(best.item(), torch.minimum(best, torch.ones((), device=device)).item())
    print(1 / (1 + torch.tensor([200.0], device=device).exp()))
    logs = torch.randn(6, 1, 3, device=device, requires_grad=True).log_softmax(-1)
    F.ctc_loss(logs, torch.tensor([[1, 2]], device=device), [6], [2]).backward()


@correct
def leftovers_in_empty_memory(device):
    for _ in range(3):
        torch.full((64,), math.nan, device=device)
        cache = torch.empty(64, device=device)
        cache[:4] = 1
        cache.index_copy_(0, torch.tensor([4], device=device), torch.ones(1, device=device))
        print(cache.clone()[:5].sum().item())


@correct
def odd_tensors(device):
    x = torch.eye(3, device=device)
    print(x.to_sparse() * 2, torch.vmap(torch.func.grad(torch.sin))(x[0]), x.cfloat().abs(), x.to("meta") + 1)
    print(x.to(torch.float8_e4m3fn).float(), x[:0] + 1, x.expand(2, 3, 3).mul(2), x.t()[1:].mul_(2))
    torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged).sin()
