"""The built-in models.

A built-in model has three parts. The stem embeds each vector, the body (a Transformer or a CNN) mixes information
along the sequence, and the head turns the features into the sorted sequence.

Shapes in comments use `b` for the batch size, `n` for the length of a sequence and `d` for the dimension of a vector.
A model takes and returns (b, n, d), but inside it the sequence comes first: (n, b, width). Sums and softmaxes over the
few elements of a sequence then run along the outer dimension, where they vectorise over the batch. That is several
times faster on a CPU.

Saved models and seeded results depend on the names of the submodules, and on the order in which they are created.
"""
