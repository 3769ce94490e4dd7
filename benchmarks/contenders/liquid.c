/* liquid-dsp's equalizers, symbol by symbol: its block call is blind only. */
#include <complex.h>
#include <math.h>
#include <stddef.h>

#include <liquid/liquid.h>

static float bpsk(float y) { return copysignf(1, y); }

static float complex qpsk(float complex y) { return M_SQRT1_2 * CMPLXF(bpsk(crealf(y)), bpsk(cimagf(y))); }

/* Trains on known[0 .. training), then on its own decisions. With no training it is blind. */
#define EQUALIZER(name, liquid, T, decide, blind_step)                                                 \
    void name(const T *x, T *y, size_t count, const T *known, size_t training, int taps, float step) { \
        liquid q = liquid##_create(NULL, taps);                                                        \
        liquid##_set_bw(q, step);                                                                      \
        for (size_t k = 0; k < count; k++) {                                                           \
            liquid##_push(q, x[k]);                                                                    \
            liquid##_execute(q, &y[k]);                                                                \
            if (training)                                                                              \
                liquid##_step(q, k < training ? known[k] : decide(y[k]), y[k]);                        \
            else                                                                                       \
                blind_step;                                                                            \
        }                                                                                              \
        liquid##_destroy(q);                                                                           \
    }

EQUALIZER(lms_bpsk, eqlms_rrrf, float, bpsk, eqlms_rrrf_step_blind(q, y[k]))
EQUALIZER(lms_qpsk, eqlms_cccf, float complex, qpsk, eqlms_cccf_step_blind(q, y[k]))
EQUALIZER(rls_bpsk, eqrls_rrrf, float, bpsk, break)
EQUALIZER(rls_qpsk, eqrls_cccf, float complex, qpsk, break)
