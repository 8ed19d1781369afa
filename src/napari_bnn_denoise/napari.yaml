name: napari-bnn-denoise
display_name: BNN Denoise
categories: ["Image Processing"]
contributions:
  commands:
    - id: napari-bnn-denoise.widget
      python_name: napari_bnn_denoise.widget.panel:DenoiseWidget
      title: Denoise an image or stack
    - id: napari-bnn-denoise.cells
      python_name: napari_bnn_denoise.samples:cells
      title: Open noisy drawn cells
    - id: napari-bnn-denoise.time_lapse
      python_name: napari_bnn_denoise.samples:time_lapse
      title: Open a noisy drawn time-lapse
  widgets:
    - command: napari-bnn-denoise.widget
      display_name: Denoise
  sample_data:
    - command: napari-bnn-denoise.cells
      key: cells
      display_name: Noisy cells
    - command: napari-bnn-denoise.time_lapse
      key: time_lapse
      display_name: Noisy time-lapse
