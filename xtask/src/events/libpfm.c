/*
 * Prints the events of the libpfm4 PMUs that the arguments name, one line for each event and each unit mask:
 * PMU, event, unit mask, control register, extra register and description, with tabs between.
 */
#include <inttypes.h>
#include <perfmon/pfmlib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An event that needs a unit mask has no encoding without one, and gets no line. */
static void print(const char *pmu, const char *event, const char *umask, const char *description)
{
	char name[512];
	uint64_t codes[8] = { 0 };
	pfm_pmu_encode_arg_t encoding = { .codes = codes, .count = 8, .size = sizeof(encoding) };

	snprintf(name, sizeof(name), "%s::%s%s%s", pmu, event, *umask ? ":" : "", umask);
	if (pfm_get_os_event_encoding(name, PFM_PLM0 | PFM_PLM3, PFM_OS_NONE, &encoding) != PFM_SUCCESS)
		return;
	printf("%s\t%s\t%s\t%" PRIx64 "\t%" PRIx64 "\t", pmu, event, umask, codes[0], codes[1]);
	for (; *description; description++)
		putchar(*description == '\n' || *description == '\t' ? ' ' : *description);
	putchar('\n');
}

static void print_pmu(const pfm_pmu_info_t *pmu)
{
	for (int index = pmu->first_event; index != -1; index = pfm_get_event_next(index)) {
		pfm_event_info_t event = { .size = sizeof(event) };

		if (pfm_get_event_info(index, PFM_OS_NONE, &event) != PFM_SUCCESS)
			exit(1);
		print(pmu->name, event.name, "", event.desc);
		for (int number = 0; number < event.nattrs; number++) {
			pfm_event_attr_info_t attribute = { .size = sizeof(attribute) };

			if (pfm_get_event_attr_info(index, number, PFM_OS_NONE, &attribute) != PFM_SUCCESS)
				exit(1);
			if (attribute.type == PFM_ATTR_UMASK)
				print(pmu->name, event.name, attribute.name, attribute.desc);
		}
	}
}

int main(int argc, char **argv)
{
	/* Otherwise it encodes only for the CPU that it runs on. */
	setenv("LIBPFM_ENCODE_INACTIVE", "1", 1);
	if (pfm_initialize() != PFM_SUCCESS)
		return 1;
	for (int id = PFM_PMU_NONE; id < PFM_PMU_MAX; id++) {
		pfm_pmu_info_t pmu = { .size = sizeof(pmu) };

		if (pfm_get_pmu_info(id, &pmu) != PFM_SUCCESS)
			continue;
		for (int arg = 1; arg < argc; arg++)
			if (strcmp(argv[arg], pmu.name) == 0)
				print_pmu(&pmu);
	}
	return 0;
}
