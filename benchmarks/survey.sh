#!/bin/sh
# The survey's three tables, remade: benchmarks/survey.sh MANIFEST PATIENT
# PATIENT names the healthy eval scan that the others are matched with.
set -e
methods="--method agast --method akaze --method brisk --method gftt --method orb --method dense"
common="$1 --split eval --group healthy --plane axial --step 24 --output ${OUTPUT:-build/survey} --csv"

cbir evaluate robustness $common $methods --limit 4
cbir evaluate localisation $common $methods --limit 13 --reference "$2" \
    --preprocess none --preprocess r --preprocess rb --preprocess rs --preprocess rbs \
    --preprocess e --preprocess rebs
for best in agast:e akaze:rebs brisk:e gftt:rb orb:e dense:none; do
    cbir evaluate localisation $common --limit 13 --reference colin27 \
        --method "${best%:*}" --preprocess none --preprocess "${best#*:}"
done
