// IT++'s turbo equalizer, with its default and fastest metric, max-log MAP.
#include <algorithm>

#include <itpp/itcomm.h>

// IT++ sends +1 for a 0 bit, and its LLRs are positive for a 1.
extern "C" void equalize(const double *samples, const double *priors, double *extrinsic, int count, const double *taps,
                         int tap_count, double noise) {
    itpp::SISO siso;
    siso.set_impulse_response(itpp::vec(taps, tap_count));
    siso.set_noise(noise);
    itpp::vec result;
    siso.equalizer(result, itpp::vec(samples, count), itpp::vec(priors, count), false);
    std::copy_n(result._data(), count, extrinsic);
}
