"""A baseline JPEG decoder, generated as LLVM IR, that gives the pixels of libjpeg-turbo.

It works in two stages. `entropy` turns the scan into tokens, one for each Huffman symbol, down to
the last row that is wanted. `reconstruct` turns the tokens of any rectangle into pixels. `decoder`
sizes the buffers and calls both, and `layout` defines the records that they share.

The decoder never repairs a stream. On anything irregular it gives up, and the caller uses Pillow.
"""
