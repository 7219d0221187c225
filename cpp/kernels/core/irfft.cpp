#include "core/irfft.h"

#include "core/spectra.h"

namespace ready_ops::core::irfft {

using namespace spectra;

Status plan(Input real, Input imag, int64_t length, Shape& out, Scratch& scratch,
            const Parallel& parallel) {
  const Status status = check_parts(real.shape, imag.shape, -1);
  if (!status.ok()) return status;
  if (length < 1 || length / 2 + 1 != real.shape[-1]) {
    return Status::invalid("length must have %" PRId64 " frequencies, got %" PRId64,
                           real.shape[-1], length);
  }
  Job(Lines(real.shape, -1).count, length, true, parallel).reserve(scratch);
  out = real.shape;
  out[-1] = length;
  return Status::success();
}

void compute(Input real, Input imag, int64_t length, Output out, Scratch scratch,
             const Parallel& parallel) {
  const Lines spectra(real.shape, -1), lines(out.shape, -1);
  const Job job(lines.count, length, true, parallel);
  const int64_t half = length / 2, lanes = job.lanes;
  job.run(scratch, parallel, [&](auto batch) {
    Planes& values = batch.values;
    batch.exchange(real.data, spectra, batch.rows_of(values.real));
    batch.exchange(imag.data, spectra, batch.rows_of(values.imag));
    std::fill_n(values.imag, lanes, 0.0f);
    if (length % 2) {
      for (int64_t k = half + 1; k < length; ++k) {
        for (int64_t l = 0; l < lanes; ++l) {
          values.real[k * lanes + l] = values.real[(length - k) * lanes + l];
          values.imag[k * lanes + l] = -values.imag[(length - k) * lanes + l];
        }
      }
      batch.invert(length, 1);
      batch.exchange(out.data, lines, batch.rows_of(values.real));
    } else {
      std::fill_n(values.imag + half * lanes, lanes, 0.0f);
      batch.untangle(half, 1, 1);
      batch.invert(half, 2);
      batch.exchange(out.data, lines, batch.paired());
    }
  });
}

}  // namespace ready_ops::core::irfft
