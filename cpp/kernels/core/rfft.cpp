#include "core/rfft.h"

#include "core/spectra.h"

namespace ready_ops::core::rfft {

using namespace spectra;

Status plan(Input signal, Shape& real, Shape& imag, Scratch& scratch,
            const Parallel& parallel) {
  const Status status = check_signal("signal", signal.shape, -1);
  if (!status.ok()) return status;
  const Lines lines(signal.shape, -1);
  Job(lines.count, lines.length, true, parallel).reserve(scratch);
  real = signal.shape;
  real[-1] = lines.length / 2 + 1;
  imag = real;
  return Status::success();
}

void compute(Input signal, Output real, Output imag, Scratch scratch,
             const Parallel& parallel) {
  const Lines lines(signal.shape, -1), spectra(real.shape, -1);
  const int64_t length = lines.length, half = length / 2;
  const Job job(lines.count, length, true, parallel);
  job.run(scratch, parallel, [&](auto batch) {
    Planes& values = batch.values;
    if (length % 2) {
      batch.exchange(signal.data, lines, batch.rows_of(values.real));
      std::fill_n(values.imag, length * job.lanes, 0.0f);
      batch.transform(length, 1);
    } else {
      batch.exchange(signal.data, lines, batch.paired());
      batch.transform(half, 2);
      std::copy_n(values.real, job.lanes, values.real + half * job.lanes);
      std::copy_n(values.imag, job.lanes, values.imag + half * job.lanes);
      batch.untangle(half, -1, 0.5f);
    }
    for (int64_t l = 0; l < job.lanes; ++l) {  // Exactly 0, for the sake of the phase.
      const float zero = std::isnan(values.real[l]) ? NAN : 0;
      values.imag[l] = values.imag[(length % 2 ? 0 : half) * job.lanes + l] = zero;
    }
    batch.exchange(real.data, spectra, batch.rows_of(values.real));
    batch.exchange(imag.data, spectra, batch.rows_of(values.imag));
  });
}

}  // namespace ready_ops::core::rfft
