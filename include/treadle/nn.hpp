#pragma once

#include "treadle/nn/init.hpp"
#include "treadle/nn/layers.hpp"
#include "treadle/nn/module.hpp"
#include "treadle/ops/activation.hpp"
#include "treadle/ops/dropout.hpp"
#include "treadle/ops/loss.hpp"
#include "treadle/ops/normalization.hpp"
