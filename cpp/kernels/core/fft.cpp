#include "core/fft.h"

#include "core/spectra.h"

namespace ready_ops::core::fft {

using namespace spectra;

Status plan(Input real, Input imag, int64_t dim, Shape& out_real, Shape& out_imag,
            Scratch& scratch, const Parallel& parallel) {
  const Status status = check_parts(real.shape, imag.shape, dim);
  if (!status.ok()) return status;
  const Lines lines(real.shape, dim);
  Job(lines.count, lines.length, false, parallel).reserve(scratch);
  out_real = out_imag = real.shape;
  return Status::success();
}

void compute(Input real, Input imag, int64_t dim, Output out_real, Output out_imag,
             Scratch scratch, const Parallel& parallel) {
  const Lines lines(real.shape, dim);
  Job(lines.count, lines.length, false, parallel)
      .run(scratch, parallel, [&](auto batch) {
        batch.exchange(real.data, lines, batch.rows_of(batch.values.real));
        batch.exchange(imag.data, lines, batch.rows_of(batch.values.imag));
        batch.transform(lines.length, 1);
        batch.exchange(out_real.data, lines, batch.rows_of(batch.values.real));
        batch.exchange(out_imag.data, lines, batch.rows_of(batch.values.imag));
      });
}

}  // namespace ready_ops::core::fft
