review_library = static_library(
  'review',
  'amend.cc',
  'amend_windows.cc',
  'attempt.cc',
  'coverage.cc',
  'draft.cc',
  'field_search.cc',
  'findings.cc',
  'lease_widenings.cc',
  'report.cc',
  'report_html.cc',
  'report_json.cc',
  'widenings.cc',
  'words.cc',
  dependencies: [policy, json],
  override_options: not_hot,
)
review = declare_dependency(link_with: review_library, dependencies: [policy])
